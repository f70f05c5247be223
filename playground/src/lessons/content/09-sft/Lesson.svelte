<script lang="ts" module>
  export const title = "SFT and LoRA";
  export const summary = "Teach a trained model to answer your way, by changing few of its numbers.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
</script>

<p>
  <em>Supervised fine-tuning</em> (SFT) goes on training a model, on pairs of a prompt and the answer that you want. The
  loss is pretraining's, but a <em>loss mask</em> keeps only the answer's tokens as <em>targets</em>: the model should
  learn to reply, not to ask. The answer ends with an end token, which is a target too, or the model would never learn
  to stop.
</p>
<p>
  <em>LoRA</em> freezes each weight matrix <Formula tex="W" />, and learns a change to it as the product of two thin
  ones, of rank <Formula tex="r" />:
</p>
<Formula block tex={String.raw`y = x W^\top + \frac{\alpha}{r}\, (x A^\top) B^\top`} />
<p>
  <Formula tex="B" /> starts at zero, so the model starts as it was. For a 4,096 × 4,096 matrix, rank 8 trains 65,536
  numbers in place of 16.8 million, and only those need gradients and optimizer state. Here the page's starter model,
  which writes reviews, learns to write them as a pirate.
</p>
<Cell name="example" label="SFT with LoRA" />
<p>Write answers of your own. Then try a rank of 1, and see how much slower the loss falls.</p>
<Exercise>
  <p>Write the LoRA layer. The check tests its output, and that gradients reach <code>a</code> and <code>b</code>.</p>
  {#snippet hint()}
    Multiply <code>x</code> by <code>a.transpose()</code>, and that by <code>b.transpose()</code>. The rank is
    <code>a.shape[0]</code>.
  {/snippet}
</Exercise>
