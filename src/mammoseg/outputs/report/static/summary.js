import { createGradingsCard } from "#report/grades.js";

// The cards beside the images: warnings, each task's figures, the readers' grades, and the files.
const list = (lines, style) => html("ul", { class: style }, lines.map((line) => html("li", {}, line)));

function warningsCard({ alerts, gaps = [], notes, images }) {
  const isLacking = gaps.length > 0 || images.some((image) => image.lost), isWarned = alerts.length > 0 || images.some((image) => image.lost);
  return (isWarned || isLacking || notes.length > 0) && html("div", { class: `card ${isWarned ? "warnings" : ""}`, role: "note" },
    isLacking && [html("p", {}, badge("incomplete"), " Not every view was measured."), list(gaps, "gaps")],
    alerts.length > 0 && [html("h3", {}, "Warnings"), list(alerts)],
    notes.map((note) => html("p", { class: "muted" }, note[0].toUpperCase() + note.slice(1))));
}

// A table of figures, with the reviewed ones beside the automatic ones where there are any.
function figures(columns, cells, reviewed, reader, views = []) {
  const cell = (shown, value) => html("td", { class: "number" }, value == null ? html("span", { class: "muted" }, "not known") : shownCell(shown, value));
  return html("table", { class: "figures" },
    reader && html("tr", {}, html("td"), ["Automatic", `Reviewed by ${reader}`].map((title) => html("th", { scope: "col" }, title))),
    columns.map((shown) => html("tr", {}, html("th", { scope: "row" }, shown.title),
      cell(shown, cells[shown.column]), reader && cell(shown, reviewed[`reviewed_${shown.column}`]))),
    views.some(Boolean) && html("tr", {}, html("th", { scope: "row" }, "From the view"), views.map((view) => html("td", { class: "number" }, view))));
}

function changeLine({ view, before, now, previous_key: key, previous_date: date, within_noise: isNoise }, task) {
  const [side, ...rest] = view.split(" "), unit = task.study.find((shown) => shown.signed)?.title.replace("Change", "") ?? "";
  return html("p", { class: `change ${isNoise ? "muted" : ""}` },
    html("strong", {}, `Change ${signed(now - before)}${unit}${isNoise ? ", within noise" : ""}`), html("br"),
    `${side === "R" ? "Right" : "Left"} breast, ${rest.join(" ")} view: ${fixed(before)} on `, html("a", { href: `#${key}` }, date), `, ${fixed(now)} now`);
}

const readersOf = (images, task) => [...new Set(images.map((image) => image.corrections?.[task.name]?.reader).filter(Boolean))].join(", ");

function taskCard(study, task) {
  const columns = task.study.filter((shown) => !shown.signed), reader = readersOf(study.images, task);
  const hasFigure = reader || columns.some((shown) => study.cells[shown.column] != null), reasons = study.reasons[task.name] ?? [];
  const views = [study.source_views, ...(reader ? [study.read.source_views] : [])].map((byTask) => byTask[task.name]);
  const caveats = [...document.querySelectorAll(`[data-caveat="${task.name}"]`)].map((node) => node.textContent);
  return html("div", { class: "card", id: `card-${task.name}` },
    html("h3", {}, task.outlined && html("span", { class: "swatch", style: `background:${task.colour}` }), task.title),
    hasFigure ? figures(columns, study.cells, study.read?.cells, reader, views) : html("p", {}, html("strong", {}, "Not measured")),
    hasFigure && reasons.length > 0 && html("p", { class: "warning" }, "These values leave out:"),
    list(reasons, "muted"),
    study.changes[task.name] && changeLine(study.changes[task.name], task),
    hasFigure && study.change_reasons[task.name] && html("p", { class: "change muted" }, `No interval change is given: ${study.change_reasons[task.name]}`),
    hasFigure && caveats.length > 0 && html("p", { class: "muted small" }, [...new Set(caveats)].join(" ")));
}

function imageCard(image) {
  const spacing = image.spacing ? `${fixed(Math.sqrt(image.spacing[0] * image.spacing[1]), 3)} mm pixels` : image.status === "ok" && "No pixel spacing";
  return html("details", { class: "card image" },
    html("summary", {}, html("strong", {}, image.label), " ", image.slot && image.file, " ", image.status !== "ok" && badge(image.status)),
    html("p", { class: "muted path" }, image.path), html("p", {}, spacing), list(image.notes),
    TASKS.filter((task) => image.corrections?.[task.name] || task.image.some((shown) => shown.column in image.cells))
      .map((task) => figures(task.image, image.cells, image.cells, readersOf([image], task))));
}

function showSidebar(study) {
  const opened = [...byId("sidebar").querySelectorAll("details.image")].map((card) => card.open), wasMeasured = study.images.some((image) => Object.keys(image.cells).length);
  findings.list = findingsOf(study);
  fill(byId("sidebar"),
    source.gradeCard?.(study, warningsCard(study)) ?? [warningsCard(study), createGradingsCard(TASKS, study.read?.gradings ?? [])],
    !study.hidden && TASKS.map((task) => taskCard(study, task)),
    source.otherGradeCards?.(study),
    !study.hidden && [
      html("h2", {}, `Findings (${findings.list.length})`, source.listTools?.(study)),
      findings.list.length ? html("ol", { class: "findings" }, findings.list.map(findingCard))
        : html("p", { class: "muted" }, wasMeasured ? "Nothing was detected. That does not exclude a finding." : "Nothing was measured."),
    ],
    html("h2", {}, "Images"),
    study.images.map(imageCard));
  byId("sidebar").querySelectorAll("details.image").forEach((card, at) => (card.open = opened[at] ?? false));
}
