<script lang="ts" module>
  export interface Problem {
    readonly message: string;
    /** Both count from 1. Without a column, the whole line is marked. */
    readonly line: number;
    readonly column?: number;
    readonly length?: number;
  }
</script>

<script lang="ts">
  import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
  import { javascript } from "@codemirror/lang-javascript";
  import { bracketMatching, HighlightStyle, indentOnInput, syntaxHighlighting } from "@codemirror/language";
  import { type Diagnostic, setDiagnostics } from "@codemirror/lint";
  import { EditorState, type Text } from "@codemirror/state";
  import { EditorView, keymap, lineNumbers } from "@codemirror/view";
  import { wgsl } from "@iizukak/codemirror-lang-wgsl";
  import { tags } from "@lezer/highlight";
  import { untrack } from "svelte";

  interface Props {
    code: string;
    language: "js" | "wgsl";
    /** The editor's name, for a screen reader. */
    label: string;
    readonly?: boolean;
    /** Underlined in place. */
    problems?: readonly Problem[];
    /** Called on Ctrl+Enter, or Cmd+Enter. */
    onrun?: () => void;
  }

  let { code = $bindable(), language, label, readonly = false, problems = [], onrun }: Props = $props();

  const COLOURS = HighlightStyle.define([
    { tag: tags.comment, color: "var(--muted)" },
    { tag: [tags.keyword, tags.attributeName, tags.meta], color: "var(--series-4)" },
    { tag: [tags.string, tags.regexp, tags.typeName], color: "var(--series-1)" },
    { tag: [tags.number, tags.bool, tags.null], color: "var(--series-2)" },
    { tag: [tags.function(tags.variableName), tags.function(tags.propertyName)], color: "var(--series-3)" },
  ]);

  const THEME = EditorView.theme({
    "&": { maxHeight: "inherit", borderRadius: "inherit", color: "var(--ink)" },
    "&.cm-focused": { outline: "2px solid var(--accent)" },
    ".cm-scroller": { borderRadius: "inherit", font: "0.85rem / 1.55 var(--mono)" },
    ".cm-content": { padding: "0.6rem 0", caretColor: "var(--ink)" },
    ".cm-gutters": { border: "none", background: "var(--card)", color: "var(--muted)" },
    ".cm-lineNumbers .cm-gutterElement": { padding: "0 0.4rem 0 0.7rem" },
    ".cm-tooltip": { border: "1px solid var(--edge)", background: "var(--card)" },
    ".cm-lintRange-error": { backgroundColor: "var(--danger-wash)" },
  });

  function diagnosticOf(text: Text, { message, line, column, length = 1 }: Problem): Diagnostic {
    const { from, to } = text.line(Math.max(1, Math.min(line, text.lines)));
    if (column === undefined) return { severity: "error", message, from, to };
    const start = Math.min(from + column - 1, to);
    return { severity: "error", message, from: start, to: Math.min(start + length, to) };
  }

  function edit(parent: HTMLElement): () => void {
    const run = (): boolean => {
      onrun?.();
      return onrun !== undefined;
    };
    const view = new EditorView({
      parent,
      doc: untrack(() => code),
      extensions: [
        // Tab is left unbound, so that it moves the focus on.
        keymap.of([{ key: "Mod-Enter", run }, ...defaultKeymap, ...historyKeymap]),
        [lineNumbers(), history(), indentOnInput(), bracketMatching(), syntaxHighlighting(COLOURS), THEME],
        language === "wgsl" ? wgsl() : javascript({ typescript: readonly }),
        EditorState.readOnly.of(readonly),
        EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          if (docChanged && state.doc.toString() !== code) code = state.doc.toString();
        }),
      ],
    });
    $effect(() => {
      const { doc } = view.state;
      if (code !== doc.toString()) view.dispatch({ changes: { from: 0, to: doc.length, insert: code } });
    });
    $effect(() => {
      const diagnostics = problems.map((problem) => diagnosticOf(view.state.doc, problem));
      view.dispatch(setDiagnostics(view.state, diagnostics));
      if (diagnostics.length > 0) view.dispatch({ effects: EditorView.scrollIntoView(diagnostics[0].from) });
    });
    return () => view.destroy();
  }
</script>

<div class={{ readonly }} {@attach edit}></div>

<style>
  div {
    min-width: 0;
    border: 1px solid var(--edge);
    border-radius: 0.5rem;
    background: var(--card);
  }

  .readonly {
    max-height: 36rem;
    border-color: var(--line);
  }
</style>
