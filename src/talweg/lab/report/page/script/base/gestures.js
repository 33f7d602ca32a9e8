// Clicks, drags and arrow keys, for a mouse, a finger or a keyboard.

const SLOP = 4; // Pixels by which a click may move.

/**
 * Call `drag(from, to, event)` while a pointer moves with its button down and `drop` after it, or
 * else `click(at, event)`. Points are pixels in `frame`. A finger that sets off up or down scrolls
 * the page, unless the node's style keeps all touches for itself.
 */
export function onDrag(node, { drag, drop, click, cancel }, frame = node) {
  let [from, isDragging] = [null, false];
  node.addEventListener("pointerdown", (event) => {
    if (event.button || !event.isPrimary) return;
    event.stopPropagation();
    [from, isDragging] = [pointIn(frame, event), false];
    node.setPointerCapture(event.pointerId);
  });
  node.addEventListener("pointermove", (event) => {
    if (!from) return;
    const to = pointIn(frame, event);
    const [across, up] = [0, 1].map((i) => Math.abs(to[i] - from[i]));
    const mayScroll =
      event.pointerType === "touch" && getComputedStyle(node).touchAction !== "none";
    isDragging ||= mayScroll ? across > Math.max(up, SLOP) : Math.hypot(across, up) > SLOP;
    if (isDragging) drag(from, to, event);
  });
  node.addEventListener("pointerup", (event) => {
    if (from && isDragging) drop?.(from, pointIn(frame, event), event);
    else if (from) click?.(from, event);
    from = null;
  });
  node.addEventListener("pointercancel", () => {
    from = null;
    cancel?.();
  });
}

export function pointIn(frame, { clientX, clientY }) {
  const { left, top } = frame.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

/** Run the action of each key that is pressed while `node` itself has the focus. */
export function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const isOurs = event.target === node && !(event.ctrlKey || event.metaKey || event.altKey);
    if (!isOurs || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

/** Return the actions for `onKeys` that call `move(right, up, event)`, each by -1, 0 or 1. */
export const arrows = (move) => ({
  ArrowLeft: (event) => move(-1, 0, event),
  ArrowRight: (event) => move(1, 0, event),
  ArrowDown: (event) => move(0, -1, event),
  ArrowUp: (event) => move(0, 1, event),
});
