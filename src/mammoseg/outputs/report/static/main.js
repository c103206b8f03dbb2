import { findReturnIndex, revealRow } from "#report/table_position.js";

// An address is either #?query, for the table, or #key, for a study. A study's entry in the history keeps the table's query.
let source, latestRoute = 0;

function go(address) {
  history.replaceState({ ...history.state, scroll: scrollY }, "");
  history.pushState(null, "", address);
  route();
}

async function route() {
  const currentKey = LISTING.former_keys[location.hash.slice(1)];
  if (currentKey) history.replaceState(history.state, "", `#${currentKey}`);
  const visitedRow = current.row, previousRows = cohort.rows;
  const turn = ++latestRoute, key = /^#?(\?|$)/.test(location.hash) ? null : location.hash.slice(1), row = key && studyRow(key);
  const query = key ? (history.state?.query ?? String(cohort.query ?? "")) : location.hash.slice(2);
  Object.assign(current, { row: null, study: null });
  (source.showSaveErrors ?? showTrouble)();
  try {
    // While she steps through studies the rows stay as they are, even if her grades change what the filter would choose.
    const selected = !row || query !== String(cohort.query) ? await selectRows(query) : {};
    if (turn !== latestRoute) return;
    Object.assign(cohort, selected);
    const isArriving = byId("cohort").hidden;
    byId("cohort").hidden = Boolean(row);
    byId("study").hidden = !row;
    if (row) {
      history.replaceState({ query }, "");
      return await showStudy(row);
    }
    clearFindings();
    hang([]);
    // Back restores its own scroll position. A link leads to the row of the study that was open.
    const returnIndex = visitedRow && history.state?.scroll == null ? findReturnIndex(visitedRow, previousRows, cohort.rows) : -1;
    if (returnIndex >= 0) {
      cohort.query.set("page", Math.floor(returnIndex / PAGE) + 1);
      history.replaceState(null, "", `#?${cohort.query}`);
    }
    showCohort();
    if (isArriving) byId("cohort").querySelector("h1").focus({ preventScroll: true });
    if (returnIndex >= 0) revealRow(byId("table").tBodies[0].rows[returnIndex % PAGE]);
    else scrollTo(0, history.state?.scroll ?? 0);
    if (key) showTrouble("This link names no study that is listed here. It may be for another results directory, or its images have been removed.");
  } catch (error) {
    if (turn === latestRoute) showTrouble(error.message);
  }
}

// The browser's storage may be closed to a page that is opened from disk.
function chooseTheme(usual) {
  const root = document.documentElement;
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  root.dataset.theme = stored((storage) => storage.mammosegTheme) ?? usual;
  byId("theme").addEventListener("click", () => {
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    stored((storage) => (storage.mammosegTheme = root.dataset.theme));
  });
}

// `from` gives the table's columns and filters, and the studies with their pixels.
function start(from) {
  source = from;
  history.scrollRestoration = "manual";
  chooseTheme(from.theme);
  startCohort(from);
  makeTools();
  let scrolled;
  build(window, {
    popstate: route,
    keydown: onKey,
    resize: arrange,
    viewchange: showTools,
    scroll() {
      clearTimeout(scrolled);
      scrolled = setTimeout(() => history.replaceState({ ...history.state, scroll: scrollY }, ""), 150);
    },
    click(event) {
      const link = event.target.closest('a[href^="#"]');
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      go(link.getAttribute("href"));
    },
    beforeprint: () => byId("sidebar").querySelectorAll("details").forEach((card) => (card.open = true)),
  });
  hang([]);
  route();
}
