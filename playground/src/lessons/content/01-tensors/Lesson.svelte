<script lang="ts" module>
  export const title = "Tensors and gradients";
  export const summary = "Arrays on the GPU, and how to ask which way each number should move.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
</script>

<p>
  A <em>tensor</em> is a flat list of numbers with a shape: six numbers with the shape <code>[2, 3]</code> are two rows
  of three. Operations such as <code>mul</code> and <code>sum</code> compute nothing yet. They build a graph, which the
  GPU runs when you <code>await</code> a result.
</p>
<p>
  A <em>parameter</em> is a tensor that can be trained. For any single number computed from it,
  <code>backward()</code> gives the <em>gradient</em>: how fast that number grows as each element of the parameter does.
  Below, each <code>y</code> depends on only its own <code>x</code>, so the gradient of their sum is the curve's slope
  at all 81 points.
</p>
<Cell name="example" label="A curve and its slope" />
<p>
  The slope is zero at each peak and valley. Change the formula to <code>x.tanh()</code> or <code>x.relu()</code> and
  run it again: you never have to write the derivative.
</p>
<h2>Learning is walking downhill</h2>
<p>
  Let the single number be a <em>loss</em>, which says how wrong a model is. Then a small step against the gradient
  makes the model less wrong. The size of that step is the <em>learning rate</em>, <Formula tex="\eta" />. Everything in
  these lessons trains by some form of this rule:
</p>
<Formula block tex={String.raw`w \leftarrow w - \eta\, \frac{\partial L}{\partial w}`} />
<Exercise>
  <p>
    Write the mean squared error, <Formula tex={String.raw`L = \frac1n \sum_i (p_i - t_i)^2`} />. The check tests its
    value and gradient, and then uses it to fit a line by the rule above.
  </p>
  {#snippet hint()}
    Errors above and below the target cancel unless they are squared. Multiply the difference by itself with
    <code>mul</code>, and take the <code>mean()</code>.
  {/snippet}
</Exercise>
