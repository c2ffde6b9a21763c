// Talks to the server, and tells the person when something is wrong.

const TOKEN = new URLSearchParams(location.search).get("token");
const addressOf = (path, query = {}) =>
  `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const small = (...text) => html("p", { class: "small" }, ...text);

let isConnected = true;

// Gives { result }, or { problem }. It never throws.
async function call(name, body = {}) {
  let answer = null;
  try {
    const headers = { "Content-Type": "application/json" };
    const options = { method: "POST", headers, body: JSON.stringify(body) };
    const response = await fetch(addressOf(`/api/${name}`), options);
    if (response.ok) answer = await response.json();
  } catch {
    // The server is gone, which is said below.
  }
  isConnected = answer !== null;
  const gone =
    "actline has stopped, so nothing more can be saved. All that was marked “Saved” is safe. " +
    "Start “actline label” again, and use the page that it opens.";
  showBanner("connection", isConnected ? null : gone, { isBad: true });
  if (answer?.problem) answer.problem = plainly(answer.problem);
  return answer ?? { problem: gone, isGone: true };
}

// Asks about a job until it is over or no longer wanted. Gives its last state.
async function follow(name, body, isWanted, show) {
  for (let wait = 60; isWanted(); wait = Math.min(wait * 1.5, 500)) {
    const { result, problem } = await call(name, body);
    const job = result ?? { state: "failed", problem };
    if (result?.problem) job.problem = plainly(job.problem);
    if (!isWanted()) break;
    if (job.state === "done" || job.state === "failed") return job;
    show(job);
    await sleep(wait);
  }
  return { state: "cancelled" };
}

// The library's messages give whole paths, and name Python's arguments.
function plainly(message) {
  const short = message.replaceAll(`${DATA.folder}/`, "").replaceAll(`${DATA.folder}\\`, "");
  if (/`(extractor|fps|track)\b/.test(short)) return `${short} You can set that under Settings.`;
  return /`\w+[`=]/.test(short)
    ? `${short} Such options go in the folder's file actline.toml.`
    : short;
}

const banners = new Map();

// A message that stays until its cause has gone. With no text, it is taken away.
function showBanner(key, text, { isBad = false, buttons = [] } = {}) {
  if (banners.get(key)?.text === text) return;
  banners.get(key)?.node.remove();
  banners.delete(key);
  if (!text) return;
  const node = html("div", { class: isBad ? "bad" : "" }, html("p", {}, text), ...buttons);
  banners.set(key, { text, node });
  byId("banners").append(node);
}

function toast(text) {
  Object.assign(byId("toast"), { textContent: text, hidden: false });
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (byId("toast").hidden = true), 2000 + 45 * text.length);
}

// Each of `actions` is [text, function]. A function that gives a problem keeps the dialog open.
function showDialog(title, content, actions = []) {
  const [dialog, problem] = [byId("dialog"), html("p", { class: "bad", role: "alert" })];
  const act = (action) => async (event) => {
    event.preventDefault();
    problem.textContent = (await action()) ?? "";
    if (!problem.textContent) dialog.close();
  };
  const buttons = actions.map(([text, action], i) =>
    button(text, act(action), i ? {} : { type: "submit", class: "main" }),
  );
  const close = button(actions.length ? "Cancel" : "Close", () => dialog.close());
  const controls = html("div", { class: "controls" }, ...buttons, close);
  dialog.replaceChildren(html("form", {}, html("h2", {}, title), ...content, problem, controls));
  dialog.showModal();
}

// Replaces what a node holds only if `key` has changed, so that a click or a selection survives.
function fill(node, key, build) {
  const text = JSON.stringify(key);
  if (node.filledWith !== text) node.replaceChildren(...build());
  node.filledWith = text;
}
