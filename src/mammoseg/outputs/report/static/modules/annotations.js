/** Text and lines over an image: the findings' labels, and the ruler. */

import { createSvg } from "#report/dom.js";

/** @typedef {[left: number, top: number, width: number, height: number]} Box */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{start: Point, end: Point}} Line In source pixels. */

/**
 * The parts of a pane that the ruler uses.
 * @typedef {object} RulerPane
 * @property {Line[]} rulerLines
 * @property {(event: PointerEvent) => Point} pointOf
 * @property {() => void} redraw
 */

const CHARACTER_WIDTH = 8; // an upper estimate in screen pixels, for the labels' bold 12-pixel font
const LINE_HEIGHT = 14;
const LABEL_GAP = 7;
const MIN_DRAG_DISTANCE = 3; // screen pixels; anything shorter is a click

/**
 * Return a label above a box, moved as far as needed to be wholly visible. A box outside the pane gets none.
 * @param {string} text
 * @param {Box} box In screen pixels.
 * @param {[number, number]} paneSize
 * @param {import("#report/dom.js").Attributes} attributes
 */
export function createLabel(text, [left, top, width, height], [paneWidth, paneHeight], attributes) {
  if (left > paneWidth || top > paneHeight || left + width < 0 || top + height < 0) return null;
  const margin = (CHARACTER_WIDTH * text.length) / 2 + 2;
  const x = Math.max(margin, Math.min(left + width / 2, paneWidth - margin));
  const y = Math.max(LINE_HEIGHT, top - LABEL_GAP);
  return createSvg("text", { ...attributes, x, y }, text);
}

/**
 * Return a line's length in millimetres, or in pixels if the pixel spacing is unknown.
 * @param {Line} line
 * @param {[column: number, row: number] | null} spacing
 */
export function formatLength({ start, end }, spacing) {
  const [columnMm, rowMm] = spacing ?? [1, 1];
  const length = Math.hypot((end.x - start.x) * columnMm, (end.y - start.y) * rowMm);
  return spacing ? `${length.toFixed(1)} mm` : `${length.toFixed(0)} px`;
}

/**
 * Start a ruler gesture. A drag adds a line to the pane, and a click removes the pane's lines.
 * @param {RulerPane} pane
 * @param {PointerEvent} startEvent
 */
export function startRuler(pane, startEvent) {
  const earlierLines = pane.rulerLines;
  const start = pane.pointOf(startEvent);
  let isDrag = false;
  /** @param {Line[]} lines */
  const setLines = (lines) => {
    pane.rulerLines = lines;
    pane.redraw();
  };
  return {
    /** @param {PointerEvent} event */
    move(event) {
      isDrag ||=
        Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY) >= MIN_DRAG_DISTANCE;
      if (isDrag) setLines([...earlierLines, { start, end: pane.pointOf(event) }]);
    },
    end: () => isDrag || setLines([]),
    cancel: () => setLines(earlierLines),
  };
}

/**
 * @param {Line} line
 * @param {[column: number, row: number] | null} spacing
 * @param {DOMMatrix} toScreen From source pixels to screen pixels.
 * @param {[number, number]} paneSize
 */
export function createRulerLine(line, spacing, toScreen, paneSize) {
  const start = toScreen.transformPoint(line.start);
  const end = toScreen.transformPoint(line.end);
  /** @type {Box} */
  const box = [
    Math.min(start.x, end.x),
    Math.min(start.y, end.y),
    Math.abs(end.x - start.x),
    Math.abs(end.y - start.y),
  ];
  return createSvg(
    "g",
    { class: "measurement" },
    createSvg("line", { x1: start.x, y1: start.y, x2: end.x, y2: end.y }),
    [start, end].map(({ x, y }) => createSvg("circle", { cx: x, cy: y, r: 2 })),
    createLabel(formatLength(line, spacing), box, paneSize, {}),
  );
}
