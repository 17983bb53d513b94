#!/usr/bin/env bash
# Rebuilds the page's copy of CodeMirror: one minified module that begins with its licence.
set -euo pipefail
out=$(cd "$(dirname "$0")/.." && pwd)/unmask/web/page/assets/codemirror.min.js
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

packages="@codemirror/state@6.7.6 @codemirror/view@6.44.5 @codemirror/commands@6.11.2"
npm install --silent --prefix . esbuild@0.28.2 $packages
licences=$(cat node_modules/{@codemirror/*,@lezer/*,@marijn/*,crelt,style-mod,w3c-keyname}/LICENSE)

npx esbuild --bundle --minify --format=esm --outfile="$out" --banner:js="/*! $packages, and what they import.
Built by scripts/build_codemirror.sh.

$(grep ^Copyright <<<"$licences" | sort -u)

$(sed -n '/^Permission/,$p' node_modules/@codemirror/view/LICENSE)
*/" <<'JS'
export { EditorState, StateEffect, StateField, Transaction } from "@codemirror/state";
export {
  Decoration, drawSelection, EditorView, keymap, placeholder, runScopeHandlers, WidgetType,
} from "@codemirror/view";
export {
  history, historyField, insertNewline, invertedEffects, isolateHistory,
  redo, redoDepth, standardKeymap, undo, undoDepth,
} from "@codemirror/commands";
JS
