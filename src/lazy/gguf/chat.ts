// A chat template for llama.cpp, which runs Jinja, and for Ollama, whose Modelfile takes a Go template.

export type Turn = { role: string; content: string };

export interface Chat {
  readonly template: string;
  /** For a conversation that has no system message. */
  readonly systemPrompt?: string;
  /** The text up to where the assistant's next answer begins. */
  render(messages: Turn[]): string;
}

const [SYSTEM, QUESTION, ANSWER, NEXT] = ["system", "user", "assistant", "user"].map((role, index) => ({
  role,
  content: `turn${index}`,
}));

export function sampleChat(chat: Chat): string {
  return chat.render([QUESTION, ANSWER, NEXT]);
}

export function jinjaOf({ template, systemPrompt }: Chat): string {
  // These tags mark the answers for the loss, and write nothing.
  const plain = template.replace(/(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})/g, (_, open, end) =>
    end ? `${open}endif` : `${open}if true`,
  );
  if (!systemPrompt) return plain;
  const system = `{"role": "system", "content": ${JSON.stringify(systemPrompt)}}`;
  return `{% if messages and messages[0].role not in ["system", "developer"] %}{% set messages = [${system}] + messages %}{% endif %}\n${plain}`;
}

/** `addedBos` is what Ollama puts before the prompt by itself. */
export function modelfileOf(fileName: string, stops: string[], addedBos: string, chat?: Chat): string {
  const template = chat ? goTemplateOf(chat, addedBos) : "{{ .Prompt }}";
  const parameters = stops.filter((stop) => !/["\n]/.test(stop)).map((stop) => `PARAMETER stop "${stop}"\n`);
  return `FROM "./${fileName}"\nTEMPLATE """${template}"""\n${parameters.join("")}`;
}

/** Made of what the Jinja template writes around the messages of sample chats. */
function goTemplateOf({ render, systemPrompt }: Chat, addedBos: string): string {
  const around = (...messages: Turn[]): string[] =>
    render(messages)
      .slice(addedBos.length)
      .split(/turn\d/)
      .map((text) => `{{ ${JSON.stringify(text)} }}`);
  const [opening, beforeAnswer] = around(...(systemPrompt ? [{ ...SYSTEM, content: systemPrompt }] : []), QUESTION);
  const [beforeSystem, afterSystem] = around(SYSTEM, QUESTION);
  const afterAnswer = around(QUESTION, ANSWER, NEXT).at(-2);
  return [
    `{{ if .System }}${beforeSystem}{{ .System }}${afterSystem}{{ else }}${opening}{{ end }}`,
    "{{- $later := false }}{{ range .Messages }}",
    `{{- if eq .Role "user" }}{{ if $later }}${afterAnswer}{{ end }}{{ $later = true }}{{ .Content }}${beforeAnswer}`,
    '{{- else if eq .Role "assistant" }}{{ .Content }}{{ end }}{{ end }}',
  ].join("\n");
}
