// Draws items. Users' words only ever become text.
import { labelOf, store } from "./review.store.js";

export const UNSURE = "skip";

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `size` is tile, wide or large.
export function exhibit(card, size = "tile") {
  if (card.picture) return element("img", { src: `${size}/${card.row}`, alt: card.name, title: card.name });
  return element("blockquote", { title: card.name, dir: "auto" }, card.text ?? card.name);
}

// `answer` takes a label.
export function tile(card, size, answer) {
  const item = exhibit(card, size);
  item.className = "item";
  const figure = element("figure", { tabIndex: -1 }, size == "large" ? element("div", { className: "frame" }, item) : item);
  figure.dataset.row = card.row;
  if (card.kin?.length && size != "large") {
    figure.append(element("div", { className: "kin" }, ...card.kin.map((each) => exhibit(each))));
  }
  if (card.guess) figure.append(element("div", { className: "standing" }, ...standing(card.guess)));
  figure.append(element("figcaption", {}, ...controls(card, answer)));
  return figure;
}

function standing({ label, probability }) {
  const chance = probability == null ? "" : `${Math.min(99, Math.max(1, Math.round(100 * probability)))}%`;
  if (store.state.takesNames) return label ? ["Looks like ", element("bdi", {}, label), chance && `, ${chance}`] : [];
  return chance ? [`${chance} likely a match`] : [];
}

function controls(card, answer) {
  function button(label, text) {
    const made = element("button", { value: label, tabIndex: -1, dir: "auto" }, text); // keys do the same
    made.onclick = (event) => {
      made.closest("figure").focus({ preventScroll: true }); // or Space would press it again
      if (event.detail < 2) answer(label); // a double click that opens the large view may end here
    };
    return made;
  }
  const unsure = Object.assign(button(UNSURE, "?"), { title: "Unsure", ariaLabel: "Unsure" });
  if (!store.state.takesNames) return [button("yes", "Yes"), button("no", "No"), unsure];

  const field = element("input", { placeholder: "Name", ariaLabel: "Name", dir: "auto", maxLength: 200, tabIndex: -1 });
  field.setAttribute("list", "known");
  field.onchange = () => answer(field.value.trim());
  const offers = card.words?.length ? card.words : [card.guess?.label].filter(Boolean);
  return [...offers.map((name) => button(name, name)), field, unsure];
}

export function mark(figure, isCurrent) {
  const label = labelOf(figure.dataset.row);
  const isName = store.state.takesNames && label && label != UNSURE;
  figure.className = isName ? "named" : label;
  figure.classList.toggle("current", isCurrent);
  for (const button of figure.querySelectorAll("button")) button.ariaPressed = button.value == label;
  const field = figure.querySelector("input");
  if (field && field != document.activeElement) field.value = isName ? label : "";
}
