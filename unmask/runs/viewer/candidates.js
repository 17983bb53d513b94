// The candidates of one prediction, with the totals that decided between them.

export function candidatesOf(prediction) {
  const all = prediction.candidates.map(([id, text, probability, ngram, penalty]) => {
    const total = Math.log(probability) + ngram - penalty;
    return { id, text, probability, ngram, penalty, total };
  });
  const favourite = all.reduce((best, one) => (one.probability > best.probability ? one : best));
  return { all, favourite, chosen: all.find(({ id }) => id === prediction.token_id) ?? favourite };
}

export function chosenText({ candidates, token_id }) {
  return candidates.find(([id]) => id === token_id)?.[1] ?? "";
}

// Older traces do not flag a token that beat the model's favourite ending.
export function isOverruled(prediction) {
  if (prediction.overruled || prediction.constrained) return prediction.overruled;
  const { chosen, favourite } = candidatesOf(prediction);
  return chosen.total > favourite.total;
}
