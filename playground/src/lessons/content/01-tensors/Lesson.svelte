<script lang="ts" module>
  export const title = "Tensors and gradients";
  export const summary = "Arrays on the GPU, and how to ask which way each number should move.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  A <em>model</em> is a function with many adjustable numbers, and <em>training</em> adjusts them until its outputs are
  right. That takes a lot of simple arithmetic, which suits a <em>GPU</em>: a processor that does one operation on
  thousands of numbers at once. In the code, it is the <code>device</code>.
</p>
<p>
  A <em>tensor</em> is a flat list of numbers with a shape: six numbers with the shape <code>[2, 3]</code> are two rows
  of three. Each entry of the shape is an <em>axis</em>, or dimension. When two shapes differ, the smaller tensor is
  repeated to fit, so adding a <code>[3]</code> to a <code>[2, 3]</code> adds it to each row. That is
  <em>broadcasting</em>. It lines the shapes up from the right, and stretches an axis that is missing or of length 1.
</p>
<p>
  Operations such as <code>mul</code> and <code>sum</code> compute nothing yet. They build a <em>graph</em>, a record of
  what is made from what, which the GPU runs when you <code>await</code> a result. Most models are trained with
  <em>PyTorch</em>, a Python library with the same ideas, which runs each operation at once. Boxes like this one show
  its way to say each thing:
</p>
<PyTorch
  code={`
    import torch
    import torch.nn.functional as F
    from torch import nn
    a = torch.tensor([[1.0, 2, 3], [4, 5, 6]])  # a.shape is [2, 3]
    c = a + torch.tensor([10.0, 20, 30])  # broadcasting
  `}
/>
<p>
  A <em>parameter</em> is a tensor that can be trained, and its numbers are also called <em>weights</em>. For any single
  number computed from it, <code>backward()</code> gives the <em>gradient</em>: how fast that number grows as each
  element of the parameter does. Below, each <code>y</code> depends on only its own <code>x</code>, so the gradient of
  their sum is the curve's slope at all 81 points.
</p>
<Cell name="example" label="A curve and its slope" />
<p>
  The slope is zero at each peak and valley. Change the formula to <code>x.tanh()</code>, a smooth step from −1 to 1, or
  to <code>x.relu()</code>, the <em>ReLU</em>, which turns negative numbers into 0. Run it again: you never have to
  write the derivative.
</p>
<PyTorch
  code={`
    x = torch.linspace(-4, 4, 81, requires_grad=True)  # a parameter
    (x * x.sin()).sum().backward()  # the gradient is now in x.grad
  `}
/>
<h2>Learning is walking downhill</h2>
<p>
  Let the single number be a <em>loss</em>, which says how wrong a model is. Then a small step against the gradient
  makes the model less wrong. The <em>learning rate</em>, <Formula tex="\eta" />, sets the size of that step. For a
  weight <Formula tex="w" /> and a loss <Formula tex="L" />, this rule is <em>gradient descent</em>, and everything in
  these lessons trains by some form of it:
</p>
<Formula block tex={String.raw`w \leftarrow w - \eta\, \frac{\partial L}{\partial w}`} />
<PyTorch
  code={`
    F.mse_loss(w * inputs, targets).backward()  # the mean squared error
    torch.optim.SGD([w], lr=0.1).step()  # w -= 0.1 * w.grad
  `}
/>
<Exercise>
  <p>
    Write the mean squared error, <Formula tex={String.raw`L = \frac1n \sum_i (p_i - t_i)^2`} />, between a model's
    <em>predictions</em> and the right answers, which are called <em>targets</em>. The check tests its value and
    gradient, and then uses it to fit a line by the rule above.
  </p>
  {#snippet hint()}
    Errors above and below the target cancel unless they are squared. Multiply the difference by itself with
    <code>mul</code>, and take the <code>mean()</code>.
  {/snippet}
</Exercise>
