// Hands each new value of the feed to the viewer.
watch("value", () => window.dispatchEvent(new CustomEvent("unmask-feed", { detail: props.value })));
