/** Window and level. */

/**
 * A window relative to the default display, whose greys run from 0 to 1.
 * @typedef {object} DisplayWindow
 * @property {number} level Offset of the window's center from 0.5. A negative offset brightens.
 * @property {number} contrast The inverse of the window's width.
 * @property {boolean} inverted
 */

/**
 * Return a CSS filter that maps each grey to clamp(0.5 + contrast × (grey − 0.5 − level)).
 *
 * A page opened from disk may not read a picture's pixels, and Safari's canvas has no `filter`, so the element is
 * filtered. Each filter function clips its output, so their order is chosen such that the first never clips a grey that
 * the second would bring back into range.
 * @param {DisplayWindow} displayWindow
 */
export function buildWindowFilter({ level, contrast, inverted }) {
  const offset = 0.5 - contrast * (0.5 + level);
  const functions = [];
  if (offset > 0) {
    const brightness = contrast + 2 * offset;
    functions.push(`contrast(${contrast / brightness})`, `brightness(${brightness})`);
  } else if (offset < 0 || contrast !== 1) {
    const slope = 1 - 2 * offset;
    functions.push(`brightness(${contrast / slope})`, `contrast(${slope})`);
  }
  if (inverted) functions.push("invert(1)");
  return functions.join(" ") || "none";
}

/**
 * Return the window's width and level as percentages of the default window, or "" if it is the default.
 * @param {DisplayWindow} displayWindow
 */
export function describeWindow({ level, contrast }) {
  const [width, center] = [100 / contrast, 100 * (0.5 + level)].map(Math.round);
  return width === 100 && center === 50 ? "" : `W ${width}% L ${center}%`;
}
