#!/bin/sh
# The studies behind docs/quality.md. Arguments go to `unmask eval`. A stopped run goes on.
set -e
study() { unmask eval --model answerdotai/ModernBERT-base --scorer starter --batch-size 16 "$@"; }
continuations() { study continuations --out build/continuations --length 32 "$@"; }

continuations "$@" --against pmi \
  --compare 'independent@2,4,8,16,32: preset=guided choice=independent' \
  --compare 'pmi: preset=guided' \
  --compare fluent
cp build/continuations/plot.png docs/quality.png

continuations "$@" --against independent@8 \
  --compare 'independent@8: preset=guided choice=independent' --compare fluent@2
continuations "$@" --against independent@16 \
  --compare 'independent@16: preset=guided choice=independent' --compare fluent@4
continuations "$@" --against independent@32 \
  --compare 'independent@32: preset=guided choice=independent' --compare fluent@8

continuations "$@" --forwards 4 \
  --compare 'pmi: preset=guided' \
  --compare 'smoothed: preset=guided pair_score=smoothed' \
  --compare 'coupled: preset=guided pair_score=coupled' \
  --compare 'pmi+expected: preset=guided repetition=expected' \
  --compare 'pmi+candidates: preset=guided repetition=candidates' \
  --compare 'pmi+risk: preset=guided repetition=risk' \
  --compare 'pmi+doubled: preset=guided repetition=doubled repetition_strength=7 repetition_fade=false' \
  --compare 'pmi+remask: preset=guided remask=2' \
  --compare 'pmi+left: preset=guided left_bias=0.03'

continuations "$@" --forwards 8 --compare fluent \
  --compare 'fluent-left: preset=fluent left_bias=0' \
  --compare 'independent+left: preset=guided choice=independent left_bias=0.03'

study infills --out build/infills "$@" --forwards 1 --against pmi \
  --compare 'independent: preset=guided choice=independent' \
  --compare 'pmi: preset=guided' \
  --compare 'smoothed: preset=guided pair_score=smoothed' \
  --compare 'coupled: preset=guided pair_score=coupled' \
  --compare fluent
