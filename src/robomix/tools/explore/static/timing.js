// Helpers for work that is spread over time.

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A function that calls `action` at once, and then at most once more in each interval. */
export function throttled(action, milliseconds) {
  let [isWaiting, isDue] = [false, false];
  return async () => {
    isDue = true;
    if (isWaiting) return;
    isWaiting = true;
    while (isDue) {
      isDue = false;
      action();
      await pause(milliseconds);
    }
    isWaiting = false;
  };
}
