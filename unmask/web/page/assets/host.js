// What Gradio and the server give this script.

export const config = CONFIG; // see content.py
export const find = (id) => element.querySelector(`#um-${id}`);
export const callServer = (message) => server.call(message);
export const submitToQueue = () => trigger("submit");
