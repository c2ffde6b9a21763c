// What the other scripts share. Users' text enters the page only as text nodes and attributes.

const DATA = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function showTip(x, y, lines) {
  const tip = byId("tip");
  tip.replaceChildren(...lines.map((line) => html("div", {}, ...line)));
  tip.hidden = false;
  tip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tip;
  tip.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - width - 20))}px`;
  tip.style.top = `${y + 22 + height < innerHeight ? y + 18 : Math.max(4, y - height - 12)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

document.addEventListener("pointermove", ({ target, clientX, clientY }) => {
  if (!target.closest || target.closest(".strips")) return;
  // A figure's own titles would show only after a wait, and then a second time.
  const title = target.closest(".picture") && target.querySelector(":scope > title");
  if (title) {
    target.dataset.tip = title.textContent;
    title.remove();
  }
  if (target.dataset.tip) showTip(clientX, clientY, [[target.dataset.tip]]);
  else hideTip();
});
