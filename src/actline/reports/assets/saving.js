// The buttons that save a figure or a table.

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// The browser makes the PDF, since it has fonts for every script that it shows.
function printAlone(picture, name) {
  const [width, height] = ["width", "height"].map((side) => Math.ceil(picture.getAttribute(side)));
  const paper = html("style", {}, `@page { size: ${width + 2}px ${height + 2}px; margin: 0 }`);
  const title = document.title;
  byId("sheet").replaceChildren(paper, picture);
  document.body.classList.add("printing-one");
  document.title = name;
  const restore = () => {
    byId("sheet").replaceChildren();
    document.body.classList.remove("printing-one");
    document.title = title;
  };
  addEventListener("afterprint", restore, { once: true });
  print();
}

function savePicture(picture, name, format) {
  if (format === "pdf") printAlone(picture, name);
  else download(`${name}.svg`, new XMLSerializer().serializeToString(picture));
}

for (const button of document.querySelectorAll("figure [data-save]")) {
  button.onclick = () => {
    const part = button.closest("figure");
    const { figure, table } = part.dataset;
    const format = button.dataset.save;
    if (table) download(`${table}.${format}`, DATA.tables[table][format]);
    else savePicture(part.querySelector("svg").cloneNode(true), figure, format);
  };
}
