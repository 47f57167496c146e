// Changes properties of objects for one round of tests, and undoes the changes afterwards.
"use strict";

class Overlay {
  /** @type {(() => void)[]} */
  #undoSteps = [];

  /**
   * @param {Record<string, unknown>} target
   * @param {Record<string, unknown>} values
   */
  put(target, values) {
    for (const [name, value] of Object.entries(values)) {
      const earlier = target[name];
      this.#undoSteps.push(() => {
        if (earlier === undefined) {
          delete target[name];
        } else {
          target[name] = earlier;
        }
      });
      target[name] = value;
    }
  }

  lift() {
    for (const undo of this.#undoSteps.splice(0).reverse()) {
      undo();
    }
  }
}

module.exports = { Overlay };
