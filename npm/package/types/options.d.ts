export interface Options {
  /** Take these resources of the project, in place of its whole lock. */
  use?: readonly string[];
  /** Use at most this many workers. "auto" is a fair share of the cores. */
  workers?: number | "auto";
}
