// What Gradio and the server give this script; see layout.py.

export const { config } = window.unmask; // see content.py
export const find = (id) => window.unmask.element.querySelector(`#um-${id}`);
