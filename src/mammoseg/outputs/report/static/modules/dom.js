/** Construction of elements. Children become text nodes or elements, never markup, so text from files stays text. */

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Flatten nested arrays, and drop null, undefined, false and the empty string.
 * @param {any[]} children
 * @returns {any[]}
 */
export function flattenChildren(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

/**
 * Set attributes and append children. A function value is added as the listener for the event of that name.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {any[]} children
 */
export function extendElement(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, String(value));
  }
  if (children.length) element.append(...flattenChildren(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {any[]} children
 */
export function createHtml(tag, attributes = {}, ...children) {
  return extendElement(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {any[]} children
 */
export function createSvg(tag, attributes = {}, ...children) {
  return extendElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} element
 * @param {any[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}
