// What every panel does in the browser: show the HTML that Python made, and report what the user does to it.
// An element with `data-do` names a Python action, and `data-args` holds that action's arguments.

const CHUNK = 4 << 20; // Jupyter's server refuses a message of over 10 MB
const PADDING = 14; // of a panel, in pixels
const isTyped = (field) => field.matches("input[type=text], input[type=number], input[type=search]");

/** Makes `live` look like `wanted`, keeping its nodes, so that focus, scrolling and half-typed text survive. */
function morph(live, wanted) {
  const olds = [...live.childNodes];
  const news = [...wanted.childNodes];
  olds.slice(news.length).forEach((node) => node.remove());
  news.forEach((node, index) => {
    const old = olds[index];
    if (!old) live.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) old.replaceWith(node);
    else if (node.nodeType !== Node.ELEMENT_NODE) old.nodeValue = node.nodeValue;
    else if (!("keep" in node.dataset)) morphElement(old, node);
  });
}

function morphElement(old, node) {
  const { value, checked } = node;
  const typing = old === document.activeElement && isTyped(old) && old.dataset.sent !== old.value;
  if (node.nodeName === "DETAILS") node.open = old.open;
  if (old.dataset.sent !== undefined) node.dataset.sent = old.dataset.sent;
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morph(old, node);
  if (old.matches("input:not([type=file]), select") && !typing) Object.assign(old, { value, checked });
}

const PREFIXES = { n: 1e-9, µ: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30 };

/** The number in a cell such as "1.5 ms", "12 KiB" or "3e-05", or else its text. */
function sortKey(text) {
  const [, digits, prefix] = text.replaceAll(",", "").match(/^([+-]?[\d.]+(?:e[+-]?\d+)?) ?(.i|[nµmkMGT])?[sB%×]?$/) ?? [];
  if (digits) return digits * (PREFIXES[prefix] ?? 1);
  return { "": -Infinity, "–": -Infinity, inf: Infinity }[text] ?? text;
}

/** A long table's last rows lie in a second one, folded away. They are sorted with the first. */
function sortBy(heading) {
  const table = heading.closest("table");
  const whole = (table.closest("details") ?? table.parentElement).parentElement;
  const down = heading.getAttribute("aria-sort") !== "descending";
  for (const other of whole.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", down ? "descending" : "ascending");
  const bodies = [...whole.querySelectorAll("tbody")].map((body) => [body, body.rows.length]);
  const rows = [...whole.querySelectorAll("tbody tr")].map((row) => [sortKey(row.cells[heading.cellIndex].textContent), row]);
  const order = (a, b) => (isNaN(a - b) ? `${a}`.localeCompare(b, undefined, { numeric: true }) : a - b);
  rows.sort(([a], [b]) => order(a, b) * (down ? -1 : 1));
  for (const [body, count] of bodies) body.append(...rows.splice(0, count).map(([, row]) => row));
}

async function copy(button, code) {
  getSelection().selectAllChildren(code); // where the page may not write to the clipboard, Ctrl-C is one key away
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  if (!copied) return;
  getSelection().removeAllRanges();
  button.classList.add("nk-copied");
  setTimeout(() => button.classList.remove("nk-copied"), 1500);
}

function save(name, bytes) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function renderPanel({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "nk-panel";
  root.dataset.lmSuppressShortcuts = true; // or an arrow key would leave the cell, and "0 0" restart the kernel
  let wantsFile = false; // a panel may be on show twice, and only the view that asked should save

  const send = (source, ...values) =>
    model.send({ action: source.dataset.do, args: [...JSON.parse(source.dataset.args ?? "[]"), ...values] });

  async function upload(field) {
    const [file] = field.files;
    const args = [...JSON.parse(field.dataset.args ?? "[]"), file.name];
    const action = field.dataset.do;
    for (let start = 0; start === 0 || start < file.size; start += CHUNK) {
      const bytes = await file.slice(start, start + CHUNK).arrayBuffer();
      model.send({ action, args, start, size: file.size }, undefined, [bytes]);
    }
    field.value = "";
  }

  root.addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button?.dataset.do) {
      wantsFile ||= "saves" in button.dataset;
      send(button);
    } else if (button?.dataset.copy) copy(button, root.querySelector(button.dataset.copy));
    else if (target.closest("thead th")) sortBy(target.closest("th"));
    else if (target.dataset.node) {
      model.send({ action: "inspect", args: [JSON.parse(target.dataset.node)] });
      root.closest(".nk-grid")?.querySelector(".nk-area-graph").scrollIntoView({ block: "nearest", behavior: "smooth" });
    }
  });
  const entered = new WeakSet(); // fields whose text Enter has sent, so that leaving them must not send it again
  function commit(field) {
    if (!field.dataset.do || field.type === "search") return;
    if (field.type === "file") return field.files.length && upload(field);
    field.dataset.sent = field.value;
    send(field, field.type === "checkbox" ? field.checked : field.value);
  }
  root.addEventListener("input", ({ target }) => entered.delete(target));
  root.addEventListener("change", ({ target }) => entered.has(target) || commit(target));
  root.addEventListener("keydown", ({ target, key, isComposing }) => {
    if (key !== "Enter" || isComposing || !isTyped(target)) return; // in JupyterLab, Enter fires no change
    entered.add(target);
    commit(target);
  });

  root.addEventListener("pointerenter", () => {
    if (root.querySelector("[data-notebook]")) model.send({ action: "refresh", args: [] }); // it may have new variables
  });

  // Python draws the charts, so it must know the room that they have.
  let reported = 0;
  function measure() {
    const width = Math.floor((root.clientWidth - 2 * PADDING) / 8) * 8;
    if (width <= 0 || width === reported || !root.querySelector(".nk-chart")) return;
    reported = width;
    model.send({ action: "fit", args: [width] });
  }
  new ResizeObserver(measure).observe(root);

  function show() {
    const wanted = document.createElement("template");
    wanted.innerHTML = model.get("html");
    morph(root, wanted.content);
    measure();
  }
  model.on("change:html", show);
  model.on("msg:custom", (message, buffers) => {
    if (message.restore) show();
    else if (wantsFile) save(message.save, buffers[0]);
    wantsFile = false;
  });
  show();

  // The still picture that follows the widget is for readers who have no kernel.
  const style = el.appendChild(document.createElement("style"));
  const still = `.nk-still-${model.get("family")}`;
  style.textContent = `${still}, .jp-OutputArea-child:has(${still}) { display: none !important; }`;
  return root;
}
