// The cohort's table. Its search, filters, order and page are a query in the address, and the controls are drawn from that.
const PAGE = 100, MOST_PRINTED = 5000;
const cohort = { query: null, rows: [], columns: [], filters: [], words: null };

const STATUSES = {
  ok: (row) => row.images > 0,
  incomplete: (row) => row.flags & FLAGS.INCOMPLETE,
  warned: (row) => row.flags & FLAGS.WARNED,
};

const sortedColumn = (query) => cohort.columns.find((column) => column.name === query.get("sort"));
const chosenClasses = (query, filter) => query.getAll(filter.name).filter((name) => filter.classes.includes(name));

async function selectRows(text) {
  const query = new URLSearchParams(text), status = query.get("status");
  const words = (query.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) cohort.words ??= (await source.words()).toLowerCase().split("\n");
  let rows = [...LISTED, ...OTHERS];
  if (status) rows = rows.filter((row) => (Object.hasOwn(STATUSES, status) ? STATUSES[status](row) : row.status === status));
  for (const filter of cohort.filters) {
    const chosen = chosenClasses(query, filter);
    if (chosen.length) rows = rows.filter((row) => row.key && chosen.includes(filter.classOf(row)));
  }
  for (const word of words) {
    const inNote = LISTING.texts.map((note) => note.toLowerCase().includes(word));
    rows = rows.filter((row) => inNote[row.note] || inNote[row.gap] || `${row.path ?? ""} ${row.name} ${row.date}`.toLowerCase().includes(word) || cohort.words[row.index]?.includes(word));
  }
  const column = sortedColumn(query), direction = query.has("down") ? -1 : 1;
  if (column) {
    const order = new Intl.Collator("en", { numeric: true }).compare;
    rows = rows.map((row) => [column.key(row), row]).sort(([a], [b]) => {
      if (a == null || b == null) return (a == null) - (b == null); // blanks last, either way
      return direction * (typeof a === "number" ? a - b : order(a, b));
    }).map(([, row]) => row);
  }
  return { query, rows };
}

// A change of the query replaces the history's entry, so that Back leaves the table in one step.
function changeQuery(change, scroll = scrollY) {
  const query = new URLSearchParams(location.hash.slice(2));
  query.delete("page");
  change(query);
  history.replaceState({ scroll }, "", `#?${query}`);
  route();
}

const setting = (name) => (event) =>
  changeQuery((query) => (event.target.value ? query.set(name, event.target.value) : query.delete(name)));

function sortBy(column) {
  changeQuery((query) => {
    const down = sortedColumn(query) === column ? !query.has("down") : column.largestFirst;
    query.set("sort", column.name);
    query.delete("down");
    if (down) query.set("down", 1);
  });
}

function chart(filter) {
  const choose = () => changeQuery((query) => {
    query.delete(filter.name);
    for (const box of card.querySelectorAll(":checked")) query.append(filter.name, box.value);
  });
  const card = html("div", { class: "card", id: filter.name, role: "group", "aria-label": filter.title },
    html("h3", {}, filter.title, html("span", { class: "muted" }, " (studies)")),
    html("div", { class: "bars" }, filter.classes.map((name) => html("label", {},
      html("span", {}, html("input", { type: "checkbox", value: name, autocomplete: "off", change: choose }), name),
      html("div", {}, html("div", { class: "bar" })),
      html("span", { class: "number" })))));
  return card;
}

function showChart(filter) {
  const counts = Object.fromEntries(filter.classes.map((name) => [name, 0])), chosen = chosenClasses(cohort.query, filter);
  for (const row of LISTED) counts[filter.classOf(row)]++;
  for (const label of byId(filter.name).querySelectorAll("label")) {
    const box = label.querySelector("input");
    box.checked = chosen.includes(box.value);
    label.querySelector(".bar").style.width = `${(100 * counts[box.value]) / Math.max(1, ...Object.values(counts))}%`;
    label.lastChild.textContent = counted(counts[box.value]);
  }
}

function showRows(first, size) {
  const rows = cohort.rows.slice(first, first + size), { query } = cohort, column = sortedColumn(query);
  fill(byId("table").tBodies[0], rows.map((row) =>
    html("tr", {}, cohort.columns.map((each) => html("td", { class: each.style }, (each.cell ?? each.key)(row))))));
  const shown = rows.length ? `Rows ${counted(first + 1)} to ${counted(first + rows.length)} of ${counted(cohort.rows.length)}.` : "No row matches.";
  const filters = [
    query.get("search") && `search “${query.get("search")}”`,
    query.get("status") && `status ${byId("status").selectedOptions[0]?.text ?? query.get("status")}`,
    ...cohort.filters.map((filter) => chosenClasses(query, filter).length && `${filter.title} ${chosenClasses(query, filter).join(" or ")}`),
  ].filter(Boolean);
  byId("shown").textContent = shown;
  byId("clear").hidden = !filters.length;
  byId("selection").textContent = `Filter: ${filters.join("; ") || "none"}. ${column ? `Sorted by ${column.title}. ` : ""}${shown}`;
}

const pageNumber = () => clamp(Math.floor(cohort.query.get("page")) || 1, 1, Math.ceil(cohort.rows.length / PAGE) || 1);

function showCohort() {
  const { query } = cohort, page = pageNumber();
  for (const name of ["search", "status"]) {
    if (byId(name).value !== (query.get(name) ?? "")) byId(name).value = query.get(name) ?? "";
  }
  cohort.filters.forEach(showChart);
  cohort.columns.forEach((column, at) => {
    const order = query.has("down") ? "descending" : "ascending";
    byId("table").tHead.rows[0].cells[at].ariaSort = column === sortedColumn(query) ? order : null;
  });
  showRows((page - 1) * PAGE, PAGE);
  byId("previous-page").disabled = page === 1;
  byId("next-page").disabled = page * PAGE >= cohort.rows.length;
  dispatchEvent(new Event("cohortshown"));
}

function startCohort({ columns, filters }) {
  Object.assign(cohort, { columns: [...FIRST_COLUMNS, ...columns], filters });
  const others = (status) => OTHERS.filter((file) => file.status === status).length;
  const analysed = LISTED.filter(STATUSES.ok), images = LISTED.reduce((sum, row) => sum + row.images, 0), incomplete = analysed.filter(STATUSES.incomplete).length;
  byId("totals").textContent = `${plural(images, "image")} analysed, in ${plural(analysed.length, "study", "studies")}` +
    `${incomplete ? ` (${counted(incomplete)} incomplete)` : ""}.` +
    (analysed.length < LISTED.length ? ` ${plural(LISTED.length - analysed.length, "study has", "studies have")} no analysed image.` : "") +
    (OTHERS.length ? ` ${plural(others("skipped"), "file")} skipped, ${plural(others("error"), "error")}.` : "");
  byId("unattributed").hidden = !LISTING.unattributed_count;
  fill(byId("unattributed"), `${plural(LISTING.unattributed_count ?? 0, "file")} could not be read or attributed to a study, so any study may lack a view. `,
    OTHERS.length > 0 && html("a", { href: "#?status=error" }, "List the errors"));
  fill(byId("charts"), filters.map(chart));
  fill(byId("table").tHead, html("tr", {}, cohort.columns.map((column) =>
    html("th", { scope: "col", class: column.style === "number" && "number" }, html("button", { click: () => sortBy(column) }, column.title)))));
  for (const name of ["search", "status"]) byId(name).addEventListener("input", setting(name));
  for (const [id, step] of [["previous-page", -1], ["next-page", 1]]) {
    const getTableTop = () => scrollY + byId("table").getBoundingClientRect().top - 8;
    byId(id).addEventListener("click", () => changeQuery((query) => query.set("page", pageNumber() + step), getTableTop()));
  }
  addEventListener("beforeprint", () => byId("cohort").hidden || showRows(0, MOST_PRINTED));
  addEventListener("afterprint", () => byId("cohort").hidden || showCohort());
}
