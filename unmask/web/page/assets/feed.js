// Hands each new value of the feed to the page.
watch("value", () => window.unmask?.read(props.value ?? ""));
