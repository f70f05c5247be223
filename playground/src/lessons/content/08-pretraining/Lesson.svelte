<script lang="ts" module>
  export const title = "Pretraining";
  export const summary = "From random weights to words, by guessing the next token.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
</script>

<p>
  A language model gives a probability to each token that could come next. Pretraining shows it windows of plain text,
  and its loss is the mean surprise at the tokens that really came. The text is its own answer key, so nobody has to
  label it.
</p>
<Formula block tex={String.raw`L = -\frac1n \sum_{t} \ln p(x_{t+1} \mid x_1, \dots, x_t)`} />
<p>
  Random weights spread their bets over all 256 bytes, so the loss starts near
  <Formula tex={String.raw`\ln 256 = 5.55`} />. This trains <code>nano</code>, a Llama of two layers, on generated
  reviews. It is the same loop that trains on a server, and nothing that it writes is kept among your runs.
</p>
<Cell name="example" label="Pretraining nano" />
<p>
  The loss first drops as the model learns which bytes are common, and then more slowly as it learns to spell.
  <Formula tex="e^L" /> is the <em>perplexity</em>: the number of equally likely tokens that it might as well be
  choosing among. Give it 600 steps and read the samples again, or train on <code>await mobyDick()</code>, from
  <code>"lesson"</code>, and see how much harder real prose is.
</p>
<Exercise>
  <p>
    The learning rate is the setting that matters most. Too low, and nothing happens. Too high, and each step wrecks
    what the last one built. Find one that takes the validation loss from random initialization to below 2.7 in 60
    steps.
  </p>
  {#snippet hint()}
    Search by factors of ten, not by small changes. A model this small takes a rate that would ruin a large one: go past
    0.001.
  {/snippet}
</Exercise>
