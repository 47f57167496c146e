// jest runs this before each test file. It fails the file if jest never let the adapter take the lock.
"use strict";

if (!process.env.RUNLOCK_RUN && !process.env.RUNLOCK_ONLY_LOOKS) {
  throw new Error(
    "runlock: jest has not let the adapter take the lock; with `projects`, put withRunlock around the root's " +
      "settings too, and give a testSequencer in the settings and not on the command line",
  );
}
