import { useEffect, useEffectEvent } from "react";

/** Single keys that act on the view, unless the reader is typing or a dialog is open. */
export function useKeys(keys: Partial<Record<string, () => void>>): void {
  const onKey = useEffectEvent((event: KeyboardEvent) => {
    const act = keys[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.activeElement?.closest("input:not([type=checkbox]), textarea, select, dialog")) return;
    event.preventDefault();
    act();
  });
  useEffect(() => {
    const listener = (event: KeyboardEvent): void => onKey(event);
    window.addEventListener("keydown", listener);
    return () => window.removeEventListener("keydown", listener);
  }, []);
}
