// jest runs this before each test file. It fails the file if jest never let the adapter take the lock.
"use strict";

if (!process.env.RUNLOCK_RUN && !process.env.RUNLOCK_ONLY_LOOKS) {
  throw new Error(
    "runlock: jest started the tests without the lock; if you use `projects`, wrap the root configuration in " +
      "withRunlock too; if you use a testSequencer, set it in the configuration and not on the command line",
  );
}
