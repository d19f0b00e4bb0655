// The review page: its three views, its dialogs and its keys.
import { call, labelOf, load, save, store } from "./review.store.js";
import { UNSURE, element, exhibit, mark, tile } from "./review.tiles.js";

const $ = (selector) => document.querySelector(selector);
const grid = $("main");
const viewer = $("#viewer");
const TILE_SIZES = [0.7, 1, 1.5, 2.2, 3.3];
const ZOOMS = [1, 2, 4];
const PAN_PIXELS = 80;
const NAME_KEYS = "1234567890";
const UNDO_STEPS = 200; // they outlive a reload, in a storage of a few megabytes

// What is on the screen. `current` is a place among the cards, or null once the last is answered.
let screen = { view: "questions", cards: [], start: 0, total: 0 };
let questionCards = [];
let current = null;
let zoom = 1;
let isTurning = false;
let isFinished = false;
let tileSize = Number(localStorage.tileSize ?? 1);
const seenRows = new Set();
const historyKey = `undo ${location.pathname}`;
const history = JSON.parse(sessionStorage[historyKey] ?? "[]");

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number == 1 ? "" : "s"}`;
const paragraphs = (sentences) => sentences.map((text) => element("p", {}, text));
const rowsOf = (cards) => cards.map((card) => card.row);
const openCards = () => questionCards.filter((card) => !labelOf(card.row));

function notify(text) {
  $("#notice").textContent = text;
  $("#notice").hidden = !text;
}

const complain = (error) => notify(`${error.message}.`);

// Drawing

// A tile counts as seen once it has been on the screen.
const watcher = new IntersectionObserver(
  (entries) => entries.forEach((each) => each.isIntersecting && seenRows.add(Number(each.target.dataset.row))),
  { rootMargin: "0px 0px -100px 0px" }, // the footer lies over the bottom
);

function show(next, place) {
  screen = next;
  if (screen.view == "questions") questionCards = screen.cards;
  viewer.close();
  watcher.disconnect();
  const size = TILE_SIZES[tileSize] > 1.5 ? "wide" : "tile";
  grid.replaceChildren(...screen.cards.map((card, at) => tile(card, size, (label) => answer(at, label))));
  for (const figure of grid.children) watcher.observe(figure);
  if (!screen.cards.length) grid.append(...paragraphs([screen.view == "questions" ? "Nothing is left to ask." : "Nothing yet."]));
  scrollTo(0, 0);
  const firstOpen = screen.view == "questions" ? screen.cards.findIndex((card) => !labelOf(card.row)) : 0;
  move(place ?? Math.max(0, firstOpen));
}

function draw() {
  if (isFinished) return;
  const isAsking = screen.view == "questions";
  const currentRow = screen.cards[current]?.row;
  for (const figure of document.querySelectorAll("figure")) mark(figure, figure.dataset.row == currentRow);
  for (const button of $("#views").children) button.ariaPressed = button.value == screen.view;

  const open = openCards().length;
  const rest = `${open < questionCards.length ? "the other" : "all"} ${open}`;
  const verb = store.state.takesNames ? "Pass over" : "No to";
  $("#next").textContent = open ? `${verb} ${rest}, and next page` : "Next page";
  $("#next").hidden = !isAsking;
  $("#next").disabled = !questionCards.length;
  $("#skip").hidden = !isAsking || store.state.takesNames;
  $("#skip").disabled = !open;
  $("#earlier").hidden = isAsking || !screen.start;
  $("#later").hidden = isAsking || screen.start + screen.cards.length >= screen.total;
  $("#filter").hidden = isAsking || (screen.view == "result" && !store.state.takesNames);
  $("#undo").disabled = !history.length;
  $("#status").textContent = store.pending.length ? "Saving…" : isTurning ? "Choosing…" : history.length ? "Saved" : "";
  $("#guide").textContent = guide();

  const replaced = store.state.replaced.length;
  $("#replaced").hidden = !replaced;
  $("#replaced span").textContent = `Something else has changed or removed ${counted(replaced, "saved answer")} in the file.`;
  drawCounts();
}

function guide() {
  if (screen.view == "questions") {
    const done = questionCards.length - openCards().length;
    return `These are questions, not the result. You have answered ${done} of the ${questionCards.length} on this page.`;
  }
  if (!screen.total) return "";
  const what = screen.view == "result" ? "The result so far" : "Your answers";
  const range = `${screen.start + 1} to ${screen.start + screen.cards.length} of ${screen.total.toLocaleString("en")}`;
  return `${what}, the least certain first: ${range}. Correct any that is wrong.`;
}

function drawCounts() {
  const { names, labels, takesNames } = store.state;
  const counts = Map.groupBy(Object.values(labels), (label) => label);
  const countOf = (label) => counts.get(label)?.length ?? 0;
  const parts = takesNames ? [counted(names.length, "name")] : names.map((name) => `${countOf(name)} ${name}`);
  if (countOf(UNSURE)) parts.push(`${countOf(UNSURE)} unsure`);
  $("#progress").textContent = `${counted(Object.keys(labels).length, "answer")}: ${parts.join(", ")}`;

  const signature = JSON.stringify([screen.view, names.map((name) => [name, countOf(name)])]);
  if (signature == drawCounts.signature) return; // or a list would close under the person's hand
  drawCounts.signature = signature;
  const chosen = $("#filter").value;
  const unsure = screen.view == "answers" ? [new Option("unsure", UNSURE)] : [];
  $("#filter").replaceChildren(new Option("All", ""), ...names.map((name) => new Option(name, name)), ...unsure);
  $("#filter").value = [...names, UNSURE].includes(chosen) ? chosen : "";
  $("#known").replaceChildren(...names.map((name) => new Option(name)));
  $("#names").hidden = !takesNames || !names.length;
  $("#names").replaceChildren(...names.map((name, place) => element(
    "button",
    { title: "Rename or merge", onclick: () => rename(name) },
    element("kbd", {}, NAME_KEYS[place] ?? ""), " ", element("bdi", {}, name), ` (${countOf(name)}) ✎`,
  )));
}

// On a large pile a summary takes longer than a click, so only the latest is asked for.
async function summarise() {
  summarise.isOutdated = true;
  $("#summary").className = "stale";
  if (summarise.isBusy) return;
  summarise.isBusy = true;
  while (summarise.isOutdated && !isFinished) {
    summarise.isOutdated = false;
    const summary = await call("summary").catch((error) => ({ sentences: [`${error.message}.`] }));
    if (!summarise.isOutdated) {
      $("#summary").replaceChildren(...paragraphs(summary.sentences));
      $("#summary").className = "";
    }
  }
  summarise.isBusy = false;
}

async function openView(view, start = 0) {
  notify("");
  if (view == "questions") return show({ view, cards: questionCards });
  if (view != screen.view) $("#filter").value = "";
  await load("state");
  const query = new URLSearchParams({ label: $("#filter").value, start });
  show({ view, start, ...(await call(`${view}?${query}`)) });
}

// Looking

function move(place) {
  current = screen.cards.length ? Math.max(0, Math.min(screen.cards.length - 1, place)) : null;
  if (viewer.open) {
    const card = screen.cards[current];
    const at = current;
    seenRows.add(card.row);
    $("#large").replaceChildren(tile(card, "large", (label) => answer(at, label)));
    $("#large figure").focus();
    $("#name").textContent = `${current + 1} of ${screen.cards.length}: ${card.name}`;
    setZoom(1);
  } else if (current != null && !grid.children[current].contains(document.activeElement)) {
    grid.children[current].focus();
  }
  draw();
}

// Past the last tile no tile is current, so one key too many answers nothing.
function advance() {
  if (current + 1 < screen.cards.length) return move(current + 1);
  viewer.close();
  current = null;
  $(screen.view == "questions" ? "#next" : "#views [aria-pressed=true]").focus({ preventScroll: true });
  draw();
}

function enlarge(place) {
  viewer.showModal();
  move(place);
}

// `x` and `y` are the shares of the frame that stay in place.
function setZoom(factor, x = 0.5, y = 0.5) {
  const frame = $("#large .frame");
  const left = ((frame.scrollLeft + x * frame.clientWidth) * factor) / zoom - x * frame.clientWidth;
  const top = ((frame.scrollTop + y * frame.clientHeight) * factor) / zoom - y * frame.clientHeight;
  zoom = factor;
  viewer.style.setProperty("--zoom", zoom);
  frame.scrollTo(left, top);
  $("#zoom").textContent = zoom == 1 ? "Zoom" : `Zoom ${zoom}×`;
}

const zoomOn = (x, y) => setZoom(ZOOMS[(ZOOMS.indexOf(zoom) + 1) % ZOOMS.length], x, y);

function resizeTiles(step) {
  tileSize = Math.max(0, Math.min(TILE_SIZES.length - 1, tileSize + step));
  localStorage.tileSize = tileSize;
  document.documentElement.style.setProperty("--tile", TILE_SIZES[tileSize]);
  if (step) show(screen, current);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = (localStorage.theme ?? system) == "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme;
}

// Answering

function remember() {
  history.splice(0, history.length - UNDO_STEPS);
  try {
    sessionStorage[historyKey] = JSON.stringify(history);
  } catch {
    sessionStorage.removeItem(historyKey); // it is full: undo then works only until a reload
  }
}

// Takes [row, label] pairs, and resolves to whether all were saved.
async function change(pairs) {
  const changes = pairs.map(([row, label]) => ({ row, label, seen: labelOf(row) })).filter((each) => each.label != each.seen);
  if (!changes.length) return true;
  notify("");
  history.push({ changes, screen, current });
  remember();
  const isWhole = await save(changes);
  summarise();
  return isWhole;
}

function answer(place, label) {
  if (isTurning) return;
  current = place;
  change([[screen.cards[place].row, label]]);
  draw();
}

function undo() {
  if (isTurning || !history.length) return;
  const step = history.pop();
  remember();
  notify("");
  save(step.changes.map(({ row, seen, label }) => ({ row, seen: label, label: seen }))).then(summarise);
  const isShown = step.screen.view == screen.view && `${rowsOf(step.screen.cards)}` == `${rowsOf(screen.cards)}`;
  if (isShown) move(step.current ?? 0);
  else show(step.screen, step.current);
}

// Resolves to the value of the button that was pressed, or to "" for the way back, which has the focus.
function ask(content, choices, back) {
  const dialog = $("#question");
  const buttons = [...choices, ["", back]].map(([value, text]) => element(
    "button",
    { className: value ? "primary" : "", onclick: (event) => event.detail < 2 && dialog.close(value) },
    text,
  ));
  $("#asked").replaceChildren(...content);
  $("#question .bar").replaceChildren(...buttons);
  dialog.returnValue = "";
  dialog.showModal();
  buttons.at(-1).focus();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

// Nothing is answered in bulk that has not been on the screen.
function showsUnseen() {
  const unseen = openCards().find((card) => !seenRows.has(card.row));
  if (!unseen) return false;
  show({ view: "questions", cards: questionCards }, questionCards.indexOf(unseen));
  grid.children[current].scrollIntoView({ block: "start" });
  notify("This page goes on. Look at these too, and then press again.");
  return true;
}

async function turnPage(label) {
  if (isTurning || !questionCards.length || showsUnseen()) return;
  const open = openCards();
  if (open.length == questionCards.length) { // perhaps a second press, meant for the page before
    const choice = label == "no" ? `No to all ${open.length}` : `Pass over all ${open.length}`;
    const content = paragraphs(["You have answered nothing on this page."]);
    if (!(await ask(content, [["all", choice]], "Back to the page"))) return;
  }
  isTurning = true;
  try {
    if (!(await change(open.map((card) => [card.row, label])))) return;
    draw();
    await load("next", rowsOf(questionCards));
    notify("");
    show({ view: "questions", cards: store.state.page });
  } finally {
    isTurning = false;
    draw();
  }
}

const nextPage = () => turnPage(store.state.takesNames ? UNSURE : "no").catch(complain);

async function rename(name) {
  const field = element("input", { value: name, ariaLabel: "New name", dir: "auto", maxLength: 200 });
  field.setAttribute("list", "known");
  field.onkeydown = (event) => {
    if (event.key != "Enter" || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation(); // once the dialog is closed, the page would take the key
    $("#question").close("rename");
  };
  const content = [...paragraphs(["Give a new name, or one in use to merge the two."]), element("p", {}, field)];
  const decision = ask(content, [["rename", "Rename"]], "Cancel");
  field.focus();
  field.select();
  if (!(await decision) || !field.value.trim()) return;
  const rows = Object.keys(store.state.labels).map(Number).filter((row) => labelOf(row) == name);
  if (!rows.length) return notify("No item has this name yet. Type the name that you want under an item.");
  change(rows.map((row) => [row, field.value.trim()]));
}

async function finish() {
  await load("state");
  const { obstacle } = await call("summary");
  const open = openCards();
  // A page of which only the wanted items are answered would make the pile look richer than it is.
  const isMidPage = !store.state.takesNames && open.length && open.length < questionCards.length;
  if (isMidPage && showsUnseen()) return;
  const warnings = [];
  if (isMidPage) warnings.push(`This page has ${counted(open.length, "open question")}.`);
  if (store.state.replaced.length) warnings.push($("#replaced span").textContent);
  if (obstacle) warnings.push(`So far, ${obstacle}.`);
  if (warnings.length) {
    const choices = isMidPage ? [["no", "No to them, and finish"], [UNSURE, "Unsure, and finish"]] : [["finish", "Finish"]];
    const choice = await ask(paragraphs(warnings), choices, "Cancel");
    if (!choice) return;
    if (isMidPage && !(await change(open.map((card) => [card.row, choice])))) return;
  }
  $("#status").textContent = "Writing the result…";
  document.body.inert = true;
  try {
    showEnding(await call("finish", {}));
  } finally {
    document.body.inert = false;
  }
}

function showEnding({ sentences, problem }) {
  isFinished = true;
  $("#heading").textContent = problem ? "Your answers are saved, but the run failed" : "Finished";
  const last = problem
    ? element("p", { className: "failed" }, `Error: ${problem}.`)
    : element("p", {}, "The result is also in your terminal. You can close this page.");
  $("#ending").replaceChildren(...paragraphs(sentences), last);
  for (const part of document.querySelectorAll("#examples, #summary, nav, #names, #guide, main, footer")) part.hidden = true;
  $("#ending").hidden = false;
}

// Keys

function labelFor(key) {
  if (key == "?") return UNSURE;
  if (store.state.takesNames) return store.state.names[NAME_KEYS.indexOf(key)];
  return { y: "yes", n: "no", s: UNSURE }[key.toLowerCase()];
}

function onKeyInField(event) {
  if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
  event.preventDefault();
  const field = event.target;
  const isNamed = event.key == "Enter" && field.value.trim();
  if (!isNamed) field.value = labelOf(screen.cards[current].row).replace(UNSURE, "");
  field.closest("figure").focus(); // leaving the field saves it
  if (isNamed) advance();
}

// Returns whether the key has been used.
function onKey(event) {
  const { key } = event;
  const columns = viewer.open ? 1 : getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  const isOnButton = event.target.closest("button:not(figure *)");
  const label = labelFor(key);
  const figure = viewer.open ? $("#large figure") : grid.children[current];

  if (step) {
    const isSideways = key == "ArrowLeft" || key == "ArrowRight";
    if (viewer.open && zoom > 1) $("#large .frame").scrollBy({ [isSideways ? "left" : "top"]: PAN_PIXELS * step });
    else move(current == null ? screen.cards.length - 1 : current + step);
    return true;
  }
  if (event.repeat) return key == " " || key == "Enter";
  if (label && current != null) {
    answer(current, label);
    advance();
    return true;
  }
  if (store.state.takesNames && /^\p{L}$/u.test(key) && current != null) {
    const field = figure.querySelector("input");
    field.focus();
    field.select();
    return false; // the letter goes into the field
  }
  if (key == "Backspace" || key.toLowerCase() == "u") {
    undo();
    return true;
  }
  if (key == "+" || key == "-") {
    if (!viewer.open) resizeTiles(key == "+" ? 1 : -1);
    else setZoom(ZOOMS[ZOOMS.indexOf(zoom) + (key == "+" ? 1 : -1)] ?? zoom);
    return true;
  }
  if (isOnButton || (key != " " && key != "Enter")) return false;
  if (viewer.open) viewer.close();
  else if (key == " " && current != null) enlarge(current);
  else if (key == "Enter" && screen.view == "questions") nextPage();
  return true;
}

function listen() {
  addEventListener("keydown", (event) => {
    if (isFinished || document.body.inert || event.ctrlKey || event.metaKey || event.altKey) return;
    if ($("#question").open || $("#failure").open || event.target.matches("select")) return;
    if (event.target.matches("input")) return onKeyInField(event);
    if (isTurning || onKey(event)) event.preventDefault();
  });
  // Another tab or a spreadsheet may have been at work.
  addEventListener("focus", () => isFinished || load("state").then(summarise, complain));

  const placeOf = (target) => [...grid.children].indexOf(target.closest("figure"));
  grid.addEventListener("focusin", (event) => {
    current = placeOf(event.target);
    draw();
  });
  grid.onclick = (event) => event.target.matches("img.item") && enlarge(placeOf(event.target));
  viewer.onclick = (event) => {
    if (event.detail > 1) return; // the second half of the double click that opened it
    if (event.target == viewer) viewer.close();
    if (event.target.matches("img.item")) {
      const box = $("#large .frame").getBoundingClientRect();
      zoomOn((event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
    }
  };
  viewer.onclose = () => current != null && !viewer.open && move(current);
  $("#previous").onclick = () => move(current - 1);
  $("#following").onclick = () => move(current + 1);
  $("#zoom").onclick = () => zoomOn();
  $("#close").onclick = () => viewer.close();

  for (const button of $("#views").children) button.onclick = () => openView(button.value).catch(complain);
  $("#filter").onchange = () => openView(screen.view).catch(complain);
  $("#earlier").onclick = () => openView(screen.view, screen.start - screen.step).catch(complain);
  $("#later").onclick = () => openView(screen.view, screen.start + screen.step).catch(complain);
  $("#smaller").onclick = () => resizeTiles(-1);
  $("#larger").onclick = () => resizeTiles(1);
  $("#theme").onclick = switchTheme;
  $("#next").onclick = (event) => event.detail < 2 && nextPage();
  $("#skip").onclick = (event) => event.detail < 2 && turnPage(UNSURE).catch(complain);
  $("#undo").onclick = undo;
  $("#finish").onclick = () => finish().catch(complain);
  $("#restore").onclick = () => change(store.state.replaced.map(({ row, label }) => [row, label]));
  $("#accept").onclick = () => load("accept", {}).catch(complain);
  $("#failure").oncancel = (event) => event.preventDefault();
}

store.onConflict = (rows) => {
  // Undo must not take back what somebody else has answered.
  for (const step of history) step.changes = step.changes.filter((each) => !rows.includes(each.row));
  remember();
  notify(`${counted(rows.length, "item")} had another answer by now, from another tab or program. The page shows that answer, which stays unless you change it.`);
};

store.onFailure = (error) => new Promise((resolve) => {
  const dialog = $("#failure");
  $("#problem").textContent = `${error.message}.`;
  $("#retry").onclick = () => dialog.close();
  dialog.onclose = () => resolve(null);
  dialog.showModal();
});

async function start() {
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  resizeTiles(0);
  await load("state");
  const { heading, examples, page, takesNames } = store.state;
  $("#heading").textContent = heading;
  $("#examples").replaceChildren(...examples.map((card) => exhibit(card)));
  const answering = takesNames
    ? [["Letters", "a name"], ["1–0", "pick one"], ["?", "unsure"], ["Backspace", "undo"]]
    : [["Y", "yes"], ["N", "no"], ["S", "unsure"], ["U", "undo"]];
  const keys = [...answering, ["Space", "large"], ["Enter", "next page"]];
  $("#keys").append(...keys.flatMap(([key, use], place) => [place ? " · " : "", element("kbd", {}, key), ` ${use}`]));
  store.onChange = draw;
  listen();
  show({ view: "questions", cards: page });
  summarise();
}

start().catch(complain);
