/** The individual reads that a consensus round shows: each reader's outlines and decisions. */

import { createHtml } from "#report/dom.js";

/**
 * One reader's mask of an image: `add_individual_reads` in consensus.py.
 * @typedef {object} ReaderMask
 * @property {string} reader
 * @property {string} task
 * @property {Record<string, boolean | null>} decisions By lesion id.
 * @property {number} drawn_count
 */

/** @typedef {{other_masks?: ReaderMask[]}} Image */

const READER_COLORS = ["#ff7ad9", "#8cf07a", "#ffffff", "#b69cff"]; // distinct from the tasks' colors

/**
 * Return the outline color of each reader who has a mask in a study.
 * @param {{images: Image[]}} study
 */
export function assignReaderColors({ images }) {
  const readers = new Set(images.flatMap((image) => image.other_masks ?? []).map((mask) => mask.reader));
  return new Map([...readers].sort().map((reader, index) => [reader, READER_COLORS[index % READER_COLORS.length]]));
}

/**
 * Return a line for each reader's decision on a finding.
 * @param {{image: Image, task: string, lesion: string}} finding
 */
export function describeDecisions({ image, task, lesion }) {
  return (image.other_masks ?? [])
    .filter((mask) => mask.task === task && lesion in mask.decisions)
    .map(({ reader, decisions }) => {
      const accepted = decisions[lesion];
      return `${reader}: ${accepted === null ? "undecided" : accepted ? "accepted" : "rejected"}`;
    })
    .sort();
}

/**
 * Return the legend of the readers' outlines, or null if no reader has a mask.
 * @param {{images: Image[]}} study
 * @param {(reader: string) => void} onAdopt
 */
export function createReaderMasksCard(study, onAdopt) {
  const masks = study.images.flatMap((image) => image.other_masks ?? []);
  const lines = [...assignReaderColors(study)].map(([reader, color]) => {
    const drawnCount = masks.reduce((sum, mask) => sum + (mask.reader === reader ? mask.drawn_count : 0), 0);
    return createHtml(
      "p",
      {},
      createHtml("span", { class: "swatch outlined", style: `background:${color}` }),
      `${reader}${drawnCount ? ` (drew ${drawnCount})` : ""} `,
      createHtml("button", { click: () => onAdopt(reader), "aria-label": `Adopt the outlines of ${reader}` }, "Adopt"),
    );
  });
  const heading = createHtml("h3", {}, "Readers' outlines (dashed)");
  return lines.length ? createHtml("div", { class: "card", id: "reader-masks" }, heading, lines) : null;
}
