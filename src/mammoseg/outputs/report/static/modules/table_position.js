/** The position in the cohort's table after a visit to a study. */

/**
 * Return the index of the row to return to, or -1 if none of the rows is still selected.
 *
 * A grade can remove the visited row from the selection. The next row that is still selected then takes its place.
 * @template Row
 * @param {Row} visitedRow
 * @param {Row[]} previousRows The selection while the study was open.
 * @param {Row[]} rows The selection now.
 */
export function findReturnIndex(visitedRow, previousRows, rows) {
  const indexes = new Map(rows.map((row, index) => [row, index]));
  const start = previousRows.indexOf(visitedRow);
  const candidates = start < 0 ? [] : [...previousRows.slice(start), ...previousRows.slice(0, start).reverse()];
  const row = [visitedRow, ...candidates].find((candidate) => indexes.has(candidate));
  return row === undefined ? -1 : (indexes.get(row) ?? -1);
}

/**
 * Highlight a table row, scroll it to the middle of the window and focus its link.
 * @param {HTMLTableRowElement} element
 */
export function revealRow(element) {
  element.classList.add("visited");
  element.scrollIntoView({ block: "center", inline: "start" });
  element.querySelector("a")?.focus({ preventScroll: true });
}
