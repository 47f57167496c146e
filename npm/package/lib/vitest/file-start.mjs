// The first setup file of each test file. It tells `preload.js` which file the worker is about to run.
const { current } = Reflect.get(globalThis, "__vitest_worker__");
Reflect.get(process, Symbol.for("runlock.startFile"))?.(current.id);
