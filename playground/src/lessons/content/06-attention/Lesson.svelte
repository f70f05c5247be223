<script lang="ts" module>
  export const title = "Attention";
  export const summary = "How a token finds the other tokens that matter to it.";
</script>

<script lang="ts">
  import { route } from "../../../shell/route.svelte.ts";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
</script>

<p>
  Attention is the only place in a transformer where tokens see each other. Each token makes three vectors: a
  <em>query</em> for what it seeks, a <em>key</em> for what it is, and a <em>value</em> for what it passes on. A query's
  dot product with each key is a score. Softmax turns a row of scores into weights that add up to 1, and the token
  receives that mixture of the values.
</p>
<p>A model learns its queries and keys. These are set by hand, so that you can read them:</p>
<Cell name="example" label="Attention by hand" />
<p>
  The row of "it" lights up at "cat". A query of zeros seeks nothing, and spreads its weight evenly. Raise
  <code>sharpness</code> and attention becomes a lookup; set it to 0 and it becomes an average.
</p>
<h2>Two more things</h2>
<p>
  Dot products of <Formula tex="d" /> random numbers grow like <Formula tex={String.raw`\sqrt d`} />, so scores are
  divided by that, or wide heads would start out too sharp to learn. And "the" above looks ahead to "cat". A model that
  predicts the next token must not, so a <em>causal mask</em> <Formula tex="M" /> adds
  <Formula tex={String.raw`-\infty`} /> to the score of each later token.
</p>
<Formula block tex={String.raw`\operatorname{softmax}\!\left(\frac{Q K^\top}{\sqrt d} + M\right) V`} />
<p>
  The library's kernel computes this in tiles, and never stores the square of scores. That is <em>FlashAttention</em>.
  <a href={route.to("inside")}>Look inside</a> shows the maps that a trained model has learned.
</p>
<Exercise>
  <p>Add the scale and the causal mask.</p>
  {#snippet hint()}
    Divide the scores by <code>Math.sqrt(width)</code>. In the mask, put <code>-1e9</code> where
    <code>key > query</code>. A token may see itself.
  {/snippet}
</Exercise>
