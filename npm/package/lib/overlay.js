// Changes properties of objects for one round of tests, and undoes the changes afterwards.
"use strict";

class Overlay {
  /** @type {(() => void)[]} */
  #undoSteps = [];

  /**
   * A value of `undefined` removes the property.
   * @param {Record<string, unknown>} target
   * @param {Record<string, unknown>} values
   */
  put(target, values) {
    for (const [name, value] of Object.entries(values)) {
      const earlier = target[name];
      this.#undoSteps.push(() => assign(target, name, earlier));
      assign(target, name, value);
    }
  }

  lift() {
    for (const undo of this.#undoSteps.splice(0).reverse()) {
      undo();
    }
  }
}

/**
 * @param {Record<string, unknown>} target
 * @param {string} name
 * @param {unknown} value
 */
function assign(target, name, value) {
  if (value === undefined) {
    delete target[name];
  } else {
    target[name] = value;
  }
}

module.exports = { Overlay };
