<script lang="ts" module>
  export const title = "Attention";
  export const summary = "How a token finds the other tokens that matter to it.";
</script>

<script lang="ts">
  import { route } from "../../../shell/route.svelte.ts";
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  What a word means depends on the words around it. <em>Attention</em> lets each token gather from the others, and in a
  <em>transformer</em>, the kind of model that the next lesson builds, it is the only place where tokens see each other.
  Each token makes three vectors: a <em>query</em> for what it seeks, a <em>key</em> for what it is, and a
  <em>value</em> for what it passes on. A query's dot product with each key is a <em>score</em>, which is large where
  the two point the same way. One matmul gives them all, if the keys are <em>transposed</em>, with rows and columns
  swapped: <Formula tex={String.raw`Q K^\top`} />.
</p>
<p>
  <em>Softmax</em>, <Formula tex={String.raw`e^{s_i} / \sum_j e^{s_j}`} />, turns a row of scores into positive shares
  that add up to 1. These are the <em>attention weights</em>, and the token receives that mixture of the values.
</p>
<PyTorch
  code={`
    weights = (q @ k.mT).softmax(dim=-1)  # .mT transposes
    mixed = weights @ v
  `}
/>
<p>A model learns its queries and keys. These are set by hand, so that you can read them:</p>
<Cell name="example" label="Attention by hand" />
<p>
  The row of "it" lights up at "cat". A query of zeros seeks nothing, and spreads its weight evenly. Raise
  <code>sharpness</code> and attention becomes a lookup; set it to 0 and it becomes an average.
</p>
<h2>Two more things</h2>
<p>
  A query and a key have <Formula tex="d" /> numbers each, their <em>width</em>. Dot products of so many random numbers
  grow like <Formula tex={String.raw`\sqrt d`} />, so scores are divided by that, or wide attention would start out too
  sharp to learn. And "the" above looks ahead to "cat". A model that predicts the next token must not, so a
  <em>causal mask</em> <Formula tex="M" /> adds <Formula tex={String.raw`-\infty`} /> to the score of each later token,
  which softmax turns into a weight of 0.
</p>
<Formula block tex={String.raw`\operatorname{softmax}\!\left(\frac{Q K^\top}{\sqrt d} + M\right) V`} />
<PyTorch
  code={`
    out = F.scaled_dot_product_attention(q, k, v, is_causal=True)
  `}
/>
<p>
  The library's kernel computes this in tiles, and never stores the square of scores. That is <em>FlashAttention</em>.
  <a href={route.to("inside")}>Look inside</a> shows the <em>attention maps</em>, pictures of weights like the one
  above, that a trained model has learned.
</p>
<Exercise>
  <p>Add the scale and the causal mask.</p>
  {#snippet hint()}
    Divide the scores by <code>Math.sqrt(width)</code>. In the mask, put <code>-1e9</code> where
    <code>key > query</code>. A token may see itself.
  {/snippet}
</Exercise>
