// The review page. It shows only what the server has saved, and users' words only as text.
"use strict";
const $ = (selector) => document.querySelector(selector);
const grid = $("main"), dialog = $("dialog");
let questions = [], current = 0, queue = Promise.resolve(), waiting = 0;
let refreshing = false, outdated = false, finished = false;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body ? post : {}).catch(() => {
    throw new Error("clipsel is no longer running");
  });
  if (!response.ok) throw new Error(response.status == 409 ? await response.text() : response.statusText);
  return response.json();
}

function say(text, failed = false) {
  Object.assign($("#status"), { textContent: text, className: failed ? "failed" : "" });
}

// Changes go to the server one at a time, in the order in which they were made.
function change(action, labels = () => ({})) {
  waiting++;
  say(action == "next" ? "Choosing the next questions…" : "Saving…");
  queue = queue.then(async () => {
    try {
      show(await call(action, labels()));
      if (waiting == 1 && !$("#status.failed")) say("Saved");
      refresh();
    } catch (error) {
      say(`Not saved: ${error.message}.`, true);
    }
    waiting--;
  });
  return queue;
}

function showResult(sentences) {
  $("#result").replaceChildren(...sentences.map((text) => element("p", {}, text)));
  $("#result").className = "";
}

// On a large pile a result takes longer than a click, so only the latest is asked for.
async function refresh() {
  outdated = true;
  $("#result").className = "stale";
  if (refreshing) return;
  refreshing = true;
  while (outdated && !finished) {
    outdated = false;
    const sentences = await call("result").catch(() => null);
    if (sentences && !outdated && !finished) showResult(sentences);
  }
  refreshing = false;
}

function tile(question, place, large) {
  const item = question.picture
    ? element("img", { src: `item/${question.row}${large ? "?large" : ""}`, alt: question.name })
    : element("blockquote", {}, question.text ?? question.name);
  Object.assign(item, { className: "item", title: question.name });
  item.onclick = () => answer(place, questions[place].label == "yes" ? "no" : "yes");
  const buttons = [
    element("button", { value: "yes", onclick: () => answer(place, "yes") }, "Yes"),
    element("button", { value: "no", onclick: () => answer(place, "no") }, "No"),
    element("button", { ariaLabel: large ? "Close" : "Larger", onclick: () => enlarge(place) }, large ? "×" : "+"),
  ];
  for (const button of buttons) button.tabIndex = -1; // the keys do what they do
  const figure = element("figure", { tabIndex: -1 }, item, element("figcaption", {}, ...buttons));
  figure.dataset.place = place;
  return figure;
}

function show(state) {
  const rows = (list) => list.map((each) => each.row).join();
  const isNew = rows(questions) != rows(state.questions) || !grid.children.length;
  questions = state.questions;
  $("#question").textContent = `Which of these are what you want: ${state.wanted}?`;
  $("#undo").disabled = !state.undoable;
  if (isNew) {
    dialog.close();
    grid.replaceChildren(...questions.map((question, place) => tile(question, place, false)));
    if (!questions.length) grid.append(element("p", {}, "Nothing is left to ask."));
    current = Math.max(0, questions.findIndex((each) => !each.label));
    grid.children[current].focus({ preventScroll: true }); // or Space would press Next again
    scrollTo(0, 0);
  }
  mark();
}

function mark() {
  for (const figure of document.querySelectorAll("figure")) {
    const label = questions[figure.dataset.place]?.label;
    figure.className = `${label}${figure.dataset.place == current ? " current" : ""}`;
    for (const button of figure.querySelectorAll("[value]")) button.ariaPressed = button.value == label;
  }
  const open = questions.filter((each) => !each.label).length;
  $("#next").textContent = open ? `No to the ${open < questions.length ? "other " : ""}${open}, and next page` : "Next page";
  $("#next").disabled = !questions.length;
  $("#skip").disabled = !open;
}

function move(place) {
  current = Math.max(0, Math.min(questions.length - 1, place));
  if (dialog.open) {
    $("#large").replaceChildren(tile(questions[current], current, true));
    $("#name").textContent = questions[current].name;
  } else {
    grid.children[current].focus();
  }
  mark();
}

function enlarge(place) {
  dialog.open ? dialog.close() : dialog.showModal();
  move(place);
}

function answer(place, label) {
  const row = questions[place].row;
  move(place);
  change("answer", () => ({ [row]: label }));
}

// A second press while the first is on its way must not answer a page that nobody has seen.
function next(label) {
  const seen = questions.map((each) => each.row);
  const rest = () => questions.filter((each) => !each.label && seen.includes(each.row));
  if (next.busy) return;
  next.busy = true;
  change("next", () => Object.fromEntries(rest().map((each) => [each.row, label])))
    .then(() => setTimeout(() => (next.busy = false), 400));
}

$("#next").onclick = () => next("no");
$("#skip").onclick = () => next("skip");
$("#undo").onclick = () => change("undo");
$("#finish").onclick = async () => {
  await queue;
  // A page of which only the wanted items are answered would make the pile look richer than it is.
  const given = questions.map((each) => each.label), open = questions.filter((each) => !each.label);
  const onlyYes = open.length && given.includes("yes") && !given.includes("no");
  if (onlyYes && confirm(`Answer no to the other ${open.length} on this page?`)) {
    await change("answer", () => Object.fromEntries(open.map((each) => [each.row, "no"])));
  }
  try {
    showResult(await call("result", {}));
    finished = true;
    $("#question").textContent = "Finished. The matches are in your terminal, and you can close this page.";
    grid.hidden = $("footer").hidden = true;
  } catch (error) {
    say(`${error.message}.`, true);
  }
};
dialog.onclick = (event) => event.target == dialog && dialog.close();

addEventListener("keydown", (event) => {
  if (finished || event.ctrlKey || event.metaKey || event.altKey) return;
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const label = { y: "yes", n: "no" }[event.key.toLowerCase()];
  if (event.key.toLowerCase() == "u") change("undo");
  else if (!questions.length) return;
  else if (step) move(current + step);
  else if (event.repeat) return;
  else if (label) answer(current, label), move(current + 1);
  else if (event.target.closest("footer")) return; // Space and Enter press the button there
  else if (event.key == " ") enlarge(current);
  else if (event.key == "Enter") next("no");
  else return;
  event.preventDefault();
});

call("state").then((state) => (show(state), refresh()), (error) => say(`${error.message}.`, true));
