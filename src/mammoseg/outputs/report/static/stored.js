// The report's source: the page itself, and the files in pictures/. Each of those is a script that calls one of these two.
const STORED = pageData("extra"), arrived = new Map();
function fileLoaded(name, content) {
  arrived.set(name, content);
}
window.fileLoaded = window.outlinesLoaded = fileLoaded;

const loadFile = remembering(40, (name) => new Promise((resolve, reject) => {
  const script = html("script", {
    src: name,
    load() {
      resolve(arrived.get(name));
      arrived.delete(name);
      script.remove();
    },
    error: () => reject(new Error(`${name} is missing. Reload this page, and keep it beside its pictures directory.`)),
  });
  document.head.append(script);
}));

async function loadText(name) {
  const text = atob(await loadFile(name)), bytes = new Uint8Array(text.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

const loadPart = remembering(4, async (part) => (part ? JSON.parse(await loadText(STORED.parts[part - 1])) : STORED.first));

async function storedStudy(row) {
  const study = (await loadPart(row.part)).find((each) => each.key === row.key);
  await Promise.all(study.images.filter((image) => image.pictures && !image.outlines).map(async (image) => {
    image.outlines = await loadFile(image.pictures.outlines).catch((error) => showTrouble(error.message));
  }));
  return study;
}

async function loadAhead(row) {
  const pictures = (await loadPart(row.part)).find((each) => each.key === row.key).images.map((image) => image.pictures).filter(Boolean);
  await Promise.all(pictures.flatMap(({ plain, outlines }) => [loadBitmap(plain), loadFile(outlines)]));
}

// The readers' columns are there only if someone has read something.
const readersIn = (row) => [...new Set([...(getReview(row)?.gradings ?? []).map(({ reader }) => reader), ...(getReview(row)?.cells.reviewed_by ?? "").split("; ")])]
  .filter(Boolean).join(", ") || null;
const READER_GRADES = GRADED_TASKS.filter(hasGrades).map((task) => defineReaderGrade(task, "Reader's"));

start({
  theme: matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light",
  columns: nodes([
    taskColumns(),
    defineReviewed(taskColumn, isFilled),
    READER_GRADES,
    Object.keys(LISTING.read).length > 0 && { name: "reader", title: "Reader", style: "tight", key: readersIn },
    NOTES_COLUMN,
  ]),
  filters: nodes([taskFilters(), defineReviewed(taskFilter, isFilled), READER_GRADES]),
  words: async () => STORED.words ?? loadText(STORED.words_file),
  study: storedStudy,
  prepare: (row) => row && loadAhead(row).catch(() => {}),
  loadPixels: (pane) => loadPicture(pane.image.pictures).then((picture) => pane.receive("picture", picture), (error) => fill(pane.notice, error.message)),
});
