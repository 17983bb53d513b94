#!/bin/sh
# The studies behind docs/quality.md. Name those to run: main, default, carrying, sizes, tuning or large.
# A stopped study goes on where it was. QWEN may name a local folder with Qwen's tokenizer.
set -e
BASE=answerdotai/ModernBERT-base
QWEN=${QWEN:-Dream-org/Dream-v0-Instruct-7B}
TUNED='preset=fluent tables=debian ngram_weight=1.5 left_bias=0.06'
mkdir -p build
head -n 64 unmask/data/prompts/continuations.txt >build/prompts.txt

study() { unmask eval --batch-size 16 --length 32 "$@"; }

tables() { # a name, a corpus, a tokenizer's model, and options
  out=build/$1.safetensors corpus=$2 model=$3
  shift 3
  [ -e "$out" ] || unmask scorer build "$corpus" --model "$model" --out "$out" "$@"
}

debian_tables() {
  [ -e build/debian.txt ] || python scripts/make_debian_corpus.py build/debian.txt
  tables debian build/debian.txt $BASE
}

main() {
  # Each answer is made once; the second table only takes its differences from another entry.
  for baseline in unguided@16 fluent; do
    study build/prompts.txt --model $BASE --scorer starter --out build/main --against $baseline \
      --compare fluent \
      --compare 'no tables: preset=fluent ngram_weight=0' \
      --compare 'no phrase penalty@4: preset=fluent phrase_penalty=0' \
      --compare 'guided@4: preset=guided' \
      --compare 'unguided@2,4,8,16: preset=llada'
  done
  cp build/main/plot.png docs/quality.png
}

default() {
  for baseline in fluent balanced unguided@16; do
    study continuations --model $BASE --dtype bfloat16 --scorer starter --out build/default \
      --against $baseline --compare balanced@4,8 --compare fluent@4,8 \
      --compare 'beams@4: beams=4' --compare 'unguided beams@4: preset=llada beams=4' \
      --compare 'unguided@4,16: preset=llada'
  done
}

carrying() {
  tables native unmask/data/starter.jsonl.gz $BASE
  tables carried unmask/data/starter.jsonl.gz "$QWEN"
  study continuations --model $BASE --out build/carrying --forwards 4 \
    --scorer build/native.safetensors --scorer build/carried.safetensors \
    --compare 'none: preset=fluent ngram_weight=0' \
    --compare 'native: preset=fluent tables=native' \
    --compare 'carried: preset=fluent tables=carried'
  python scripts/share_of_gain.py build/carrying/answers.jsonl none native carried
}

sizes() {
  debian_tables
  set --
  for size in 500000:0.5 2000000:2 7000000:7; do
    tables "debian-${size%:*}" build/debian.txt $BASE --max-tokens "${size%:*}"
    set -- "$@" --compare "Debian ${size#*:}@4: preset=fluent tables=debian-${size%:*}"
  done
  on_every_size --compare 'starter 0.5@4: preset=fluent tables=starter' "$@" \
    --compare 'Debian 22@4: preset=fluent tables=debian'
  python scripts/plot_corpus_sizes.py build/sizes/summary.json docs/corpus-size.png
  on_every_size --compare "tuned@4: $TUNED phrase_penalty=1" \
    --compare "tuned with no penalty@4: $TUNED phrase_penalty=0"
}

on_every_size() {
  study build/prompts.txt --model $BASE --out build/sizes --scorer starter \
    --scorer build/debian-500000.safetensors --scorer build/debian-2000000.safetensors \
    --scorer build/debian-7000000.safetensors --scorer build/debian.safetensors \
    --compare 'unguided@16: preset=llada' "$@"
}

tuning() {
  debian_tables
  set -- --compare 'unguided@16: preset=llada' --compare fluent@4
  for change in ngram_weight=0.6 ngram_weight=1.5 trigram_weight=0.75 trigram_weight=2.5 \
    phrase_penalty=1 phrase_penalty=2 left_bias=0.06; do
    set -- "$@" --compare "${change%=*} ${change#*=}@4: preset=fluent $change"
  done
  study tuning --model $BASE --scorer build/debian.safetensors --out build/tuning "$@"
}

large() {
  study news --model answerdotai/ModernBERT-large --scorer starter --out build/large \
    --compare 'unguided@16: preset=llada' --compare 'fluent@4: preset=fluent phrase_penalty=0'
}

for name in "$@"; do "$name"; done
