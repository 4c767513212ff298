// The graph's canvas: pan, zoom, clicks and search. It follows panel.js in one module.

const DRAG = 4; // pixels; capturing the pointer any sooner would swallow clicks
const LEGIBLE = 0.8; // a graph that does not fit at this scale opens at its top

function renderCanvas(model, root) {
  const canvas = root.querySelector(".nk-canvas");
  let svg = null;
  let picture = {};
  let view = null; // the top left corner and the scale; null until the user moves it
  let clicked = null; // where on the screen the last fold was clicked

  const item = (number) => svg?.querySelector(`[data-item="${number}"]`);
  const centred = (scale) => ({
    x: (picture.width - canvas.clientWidth / scale) / 2,
    y: Math.min(0, (picture.height - canvas.clientHeight / scale) / 2),
    scale,
  });
  const fitting = () => Math.min(canvas.clientWidth / picture.width, canvas.clientHeight / picture.height, 1.15);

  function home() {
    const at = centred(fitting() < LEGIBLE ? 0.92 : fitting());
    const tooWide = picture.width * at.scale > canvas.clientWidth;
    return tooWide ? { ...at, x: picture.start - canvas.clientWidth / at.scale / 2 } : at;
  }

  function apply() {
    if (!svg || !canvas.clientWidth) return;
    const at = view ?? home();
    const [width, height] = [canvas.clientWidth / at.scale, canvas.clientHeight / at.scale];
    const within = (start, seen, whole) => Math.min(Math.max(start, 60 - seen), whole - 60); // never out of sight
    Object.assign(at, { x: within(at.x, width, picture.width), y: within(at.y, height, picture.height) });
    svg.setAttribute("viewBox", `${at.x} ${at.y} ${width} ${height}`);
    canvas.classList.toggle("nk-more", at.y + height < picture.height - 10);
  }

  function pan(right, down) {
    view ??= home();
    view.x -= right / view.scale;
    view.y -= down / view.scale;
    apply();
  }

  function zoom(factor, left = canvas.clientWidth / 2, top = canvas.clientHeight / 2) {
    const { x, y, scale: old } = view ?? home();
    const scale = Math.min(Math.max(old * factor, Math.min(fitting(), 0.2)), 4);
    view = { x: x + left / old - left / scale, y: y + top / old - top / scale, scale };
    apply();
  }

  function reveal(element) {
    const [box, frame] = [element.getBoundingClientRect(), canvas.getBoundingClientRect()];
    const seen = box.top >= frame.top && box.bottom <= frame.bottom && box.left >= frame.left && box.right <= frame.right;
    if (!seen) pan(frame.x + (frame.width - box.width) / 2 - box.x, frame.y + (frame.height - box.height) / 2 - box.y);
  }

  function mark() {
    const marks = model.get("marks");
    if (!svg || marks.version !== picture.version) return;
    for (const old of svg.querySelectorAll(".nk-selected, .nk-match")) old.classList.remove("nk-selected", "nk-match");
    for (const number of marks.matches) item(number).classList.add("nk-match");
    svg.classList.toggle("nk-searching", marks.searching);
    item(marks.selected)?.classList.add("nk-selected");
    if (marks.reveal && item(marks.selected)) reveal(item(marks.selected));
  }

  function show() {
    const before = picture;
    picture = model.get("picture");
    canvas.innerHTML = picture.svg ?? "";
    svg = canvas.querySelector("svg");
    if (picture.subject !== before.subject) view = null;
    else if (view) view.x += (picture.width - before.width) / 2;
    apply();
    if (clicked && item(picture.anchor)) {
      const box = item(picture.anchor).getBoundingClientRect();
      pan(clicked.x + clicked.width / 2 - box.x - box.width / 2, clicked.y - box.y);
    }
    clicked = null;
    mark();
  }

  canvas.addEventListener("pointerdown", (down) => {
    if (down.button || !svg) return;
    const done = new AbortController();
    let last = null;
    const move = (event) => {
      if (!last && Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) < DRAG) return;
      canvas.setPointerCapture(event.pointerId);
      pan(event.clientX - (last ?? down).clientX, event.clientY - (last ?? down).clientY);
      last = event;
    };
    const up = (event) => {
      done.abort();
      if (last || event.type !== "pointerup") return;
      const target = down.target.closest("[data-item]");
      clicked = target?.getBoundingClientRect();
      model.send({ action: "click", args: [picture.version, target ? Number(target.dataset.item) : null] });
    };
    addEventListener("pointermove", move, done);
    addEventListener("pointerup", up, done);
    addEventListener("pointercancel", up, done);
  });

  // Until the canvas is clicked, the wheel belongs to the notebook.
  const wheel = (event) => {
    const zooming = event.ctrlKey || event.metaKey;
    if (!svg || !(zooming || document.activeElement === canvas)) return;
    event.preventDefault();
    const frame = canvas.getBoundingClientRect();
    const step = Math.max(-40, Math.min(event.deltaY, 40));
    if (zooming) zoom(Math.exp(-step / 150), event.clientX - frame.x, event.clientY - frame.y);
    else pan(-event.deltaX, -event.deltaY);
  };
  canvas.addEventListener("wheel", wheel, { passive: false });

  const moves = {
    "+": () => zoom(1.3),
    "-": () => zoom(1 / 1.3),
    0: () => ((view = centred(fitting())), apply()),
    ArrowUp: () => pan(0, 60),
    ArrowDown: () => pan(0, -60),
    ArrowLeft: () => pan(60, 0),
    ArrowRight: () => pan(-60, 0),
  };
  root.addEventListener("click", ({ target }) => svg && moves[target.closest("[data-move]")?.dataset.move]?.());
  root.addEventListener("keydown", (event) => {
    if (event.target === canvas && svg && moves[event.key]) {
      event.preventDefault();
      moves[event.key]();
    } else if (event.target.type === "search" && event.key === "Enter") {
      model.send({ action: "find", args: [event.target.value, event.shiftKey ? -1 : 1] });
    }
  });
  root.addEventListener("input", ({ target }) => {
    if (target.type === "search") model.send({ action: "find", args: [target.value, 0] });
  });

  const resizes = new ResizeObserver(apply);
  resizes.observe(canvas);
  model.on("change:picture", show);
  model.on("change:marks", mark);
  show();
  return () => resizes.disconnect();
}
