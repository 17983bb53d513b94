// Small helpers for the DOM. Text is only ever set as text nodes, so it stays text.

export function make(tag, className = "", ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function button(text, onClick, className = "") {
  const node = make("button", className, text);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Rebuilds a node only when `key` has changed, and says whether it did. A button that was replaced
// between press and release would miss its click.
export function refill(node, key, children) {
  const text = JSON.stringify(key);
  if (node.filledWith === text) return false;
  node.filledWith = text;
  node.replaceChildren(...children());
  return true;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Puts a popover under the rectangle `anchor`, within the width of its positioned ancestor.
export function placeBelow(popover, anchor) {
  const frame = popover.offsetParent.getBoundingClientRect();
  const left = Math.min(anchor.left - frame.left - 12, frame.width - popover.offsetWidth);
  popover.style.left = `${Math.max(0, left)}px`;
  popover.style.top = `${anchor.bottom - frame.top + 6}px`;
}
