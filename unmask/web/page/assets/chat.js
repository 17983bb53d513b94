// The turns of the chat. No DOM here.

export class Chat {
  turns = [];

  get upToLastQuestion() {
    return this.turns.slice(0, this.turns.findLastIndex((turn) => turn.role === "user") + 1);
  }

  withQuestion(content) {
    return [...this.turns, { role: "user", content }];
  }

  // It takes the place of any earlier answer to the last question.
  answer(content) {
    this.turns = [...this.upToLastQuestion, { role: "assistant", content }];
  }
}

// A question that got no answer is joined to the next, since some chat templates refuse two turns
// in a row from the user.
export function asMessages(turns, system) {
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { role, content } of turns) {
    const last = messages.at(-1);
    if (role === "user" && last?.role === "user") last.content += `\n\n${content}`;
    else messages.push({ role, content });
  }
  return messages;
}
