import { ActionQueue } from "#review/action_queue.js";

// Review's source: the server. Actions are sent one at a time and in order, and the page shows only what it has confirmed.
const SESSION = pageData("extra");

async function ask(address, body) {
  const request = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, { ...request, signal: AbortSignal.timeout(60_000) }).catch(() => {
    throw new Error("The server does not answer. If mammoseg review has stopped, start it again and open its new link.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

const loadStudy = remembering(12, async (key) => (await ask(`studies/${key}`)).json());

async function fetchPixels(address) {
  const response = await ask(address);
  return new DeepPixels(new Uint16Array(await response.arrayBuffer()), JSON.parse(response.headers.get("X-Pixels")));
}
const loadOverview = remembering(24, fetchPixels), loadFull = remembering(6, fetchPixels);

// The report's picture stands in, and says so, until the image has been decoded.
async function loadPixels(pane) {
  const { pictures } = pane.image;
  const standIn = () => {
    fill(pane.notice, "Loading the full image…");
    if (pictures.plain) loadPicture(pictures).then((picture) => pane.receive("picture", picture), () => {});
  };
  const waiting = setTimeout(standIn, 30);
  try {
    pane.receive("overview", await loadOverview(`${pictures.pixels}/overview`));
    fill(pane.notice);
  } catch (error) {
    standIn();
    fill(pane.notice, `Only the report's 8-bit preview can be shown. ${error.message}`);
  } finally {
    clearTimeout(waiting);
  }
}

function loadFullPixels(pane) {
  pane.fullRequest ??= loadFull(`${pane.image.pictures.pixels}/full`).then(
    (pixels) => pane.receive("full", pixels),
    (error) => fill(pane.notice, `This is not at full resolution. ${error.message}`));
}

const overviewsOf = (study) => study.images.filter((image) => image.pictures).map((image) => loadOverview(`${image.pictures.pixels}/overview`));

// The next study is fetched once this one's pixels are in, so that they do not compete.
async function prepare(row) {
  if (!row) return;
  await Promise.allSettled(current.study ? overviewsOf(current.study) : []);
  loadStudy(row.key).then(overviewsOf, () => {});
}

// By study key, why actions were refused. A message stays until it is dismissed, or an action on that study is saved.
const refusals = new Map();

const queue = new ActionQueue({
  send: async ({ key, ...body }) => (await ask(`studies/${key}/actions`, body)).json(),
  onSaved(study) {
    refusals.delete(study.key);
    received(study);
  },
  async onRefused(key, error, droppedCount) {
    refusals.set(key, `${plural(droppedCount, "action")} NOT saved for ${studyRow(key).name} ${studyRow(key).date}: ${error.message}. The page now shows what is stored.`);
    loadStudy.kept.delete(key);
    await loadStudy(key).then(received, () => {});
  },
  onStateChange: showSaveErrors,
});

// The action applies to the study as it is on screen.
const save = (action) => queue.add(current.study.key, current.study.revision, action);

function received(study) {
  // Another visit may show more now that this one is graded.
  for (const row of visitsOf(studyRow(study.key))) loadStudy.kept.delete(row.key);
  if (study.read) LISTING.read[study.key] = study.read;
  else delete LISTING.read[study.key];
  updateStudy(study);
  // The reader may have moved on before the response came.
  if (!byId("cohort").hidden) showCohort();
  else if (current.study?.hidden && current.study.key !== study.key && current.row.woman === studyRow(study.key).woman) {
    loadStudy(current.study.key).then(updateStudy, () => {});
  }
}

function showSaveErrors() {
  const dismiss = () => {
    refusals.clear();
    showSaveErrors();
  };
  showTrouble(...nodes([
    queue.error && html("div", {}, `${plural(queue.pending.length, "action")} NOT confirmed as saved. ${queue.error.message}`, html("button", { click: () => queue.flush() }, "Try again")),
    [...refusals.values()].map((message) => html("div", {}, message, html("button", { click: dismiss }, "Dismiss"))),
  ]));
  const state = queue.isSending ? "saving" : queue.error || refusals.size ? "failed" : byId("saving").dataset.state === "saving" ? "saved" : null;
  if (state === null && byId("saving").dataset.state === "saved") return;
  byId("saving").dataset.state = state ?? "";
  byId("saving").textContent = { saving: "Saving…", failed: "Not saved", saved: "✓ Saved" }[state] ?? "";
}

addEventListener("beforeunload", (event) => queue.pending.length && event.preventDefault());
