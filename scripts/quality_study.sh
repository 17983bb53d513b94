#!/bin/sh
# The study behind docs/quality.md. Arguments go to `unmask eval`. A stopped run goes on.
set -e
study() { unmask eval --scorer starter --batch-size 16 --length 32 "$@"; }
base() { study build/prompts.txt --model answerdotai/ModernBERT-base --out build/base "$@"; }

mkdir -p build
head -n 64 unmask/data/prompts/continuations.txt >build/prompts.txt

# Each answer is made once; the second table only takes its differences from another entry.
for baseline in unguided@16 fluent; do
  base "$@" --against "$baseline" \
    --compare fluent \
    --compare 'no tables: preset=fluent ngram_weight=0' \
    --compare guided \
    --compare 'unguided@2,4,8,16: preset=llada'
done
cp build/base/plot.png docs/quality.png

study news --model answerdotai/ModernBERT-large --out build/large "$@" --against unguided@16 \
  --compare 'unguided@16: preset=llada' \
  --compare fluent@4 \
  --compare 'entropy@8: preset=fluent commit=entropy entropy_bound=45'
