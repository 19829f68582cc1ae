"""Programs in the style of TensorFlow's users. Each takes the module, and returns a few numbers."""

import collections

import numpy as np


def waves(*shape):
    """Fixed data, since the two libraries draw different random numbers."""
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 1.5).reshape(shape).astype(np.float32)


def linear_regression(tf):
    class Model(tf.Module):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            with tf.name_scope("model"):
                self.w = tf.Variable(5.0, name="w", shape=())
                self.b = tf.Variable(initial_value=0.0, dtype=tf.dtypes.float32)

        def __call__(self, x):
            return self.w * x + self.b

    assert tf.executing_eagerly()
    x = tf.cast(tf.linspace(-2, 2, 21), tf.float32)
    y, model = 3 * x + 2 + waves(21), Model()
    for _ in tf.range(10):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(y - model(x)))
        for variable, grad in zip(model.variables, tape.gradient(loss, model.variables), strict=True):
            variable.assign_sub(0.1 * grad)
    return model.w, model.b, loss


def classifier(tf):
    x, labels = waves(12, 4), np.arange(12) % 3
    params = {"w": tf.Variable(waves(4, 8)), "b": tf.Variable(tf.zeros(8)), "u": tf.Variable(waves(8, 3))}
    for _ in range(5):
        with tf.GradientTape() as tape:
            logits = tf.nn.relu(x @ params["w"] + params["b"]) @ params["u"]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
            loss += 1e-3 * tf.add_n([tf.nn.l2_loss(each) for each in params.values()])
        grads, length = tf.clip_by_global_norm(tape.gradient(loss, params.values()), 1.0)
        for variable, grad in zip(params.values(), grads, strict=True):
            variable.assign_sub(0.5 * grad)
    return loss, length, tf.linalg.trace(tf.math.confusion_matrix(labels, tf.argmax(logits, axis=1)))


def kalman_filter(tf):
    drift = tf.Variable([[0.0, 1.0], [-2.0, -0.3]], dtype=tf.float64)
    h, mean, cov = np.array([[1.0, 0.0]]), tf.zeros([2, 1], tf.float64), tf.eye(2, dtype=tf.float64)
    with tf.GradientTape() as tape:
        f, cost = tf.linalg.expm(drift * 0.7), 0.0
        for y in waves(8):
            mean, cov = f @ mean, f @ cov @ tf.transpose(f) + 0.1 * np.eye(2)
            s, r = h @ cov @ h.T + 0.5, float(y) - h @ mean
            gain = tf.transpose(tf.linalg.solve(s, h @ cov))
            mean, cov = mean + gain @ r, cov - gain @ h @ cov
            tf.debugging.assert_near(cov, tf.transpose(cov), atol=1e-9)
            cost += tf.linalg.logdet(s) + tf.squeeze(r * r / s)
    return cost, *tape.gradient(cost, drift)[1]


def particle_filter(tf):
    particles = tf.math.ndtri((tf.range(50, dtype=tf.float32) + 0.5) / 50)
    for y in waves(4):
        weights = tf.nn.softmax(-0.5 * tf.math.squared_difference(particles, y))
        picks = tf.searchsorted(tf.cumsum(weights), (tf.range(50.0) + 0.3) / 50)
        particles = tf.gather(particles, picks) * 0.9 + 0.2 * waves(50)
    return *tf.nn.moments(particles, axes=[0]), tf.reduce_max(tf.math.bincount(picks))


def hamiltonian_sampler(tf):
    def energy(q):
        with tf.GradientTape() as tape:
            tape.watch(q)
            value = tf.math.lbeta(tf.exp(q)) + tf.math.reduce_euclidean_norm(q) ** 2
        return value, tape.gradient(value, q)

    q, samples = tf.ones([3]), []
    for p0 in tf.unstack(waves(6, 3)):
        (before, grad), new, p = energy(q), tf.identity(q), p0
        for _ in range(4):
            p -= 0.1 * grad
            new += 0.2 * p
            after, grad = energy(new)
            p -= 0.1 * grad
        change = after - before + tf.reduce_sum(p**2 - p0**2) / 2
        q = tf.cond(change < 0.01, lambda new=new: new, lambda q=q: q)
        samples.append(q)
    return tuple(tf.reduce_mean(samples, 0))


def heat_equation(tf):
    u = tf.Variable(tf.zeros([8, 8]), trainable=False)
    stencil = tf.constant([0, 1, 0, 1, -4, 1, 0, 1, 0], tf.float32, shape=[3, 3, 1, 1])
    u.scatter_nd_update([[3, 3]], [5.0])
    for _ in range(10):
        u[0].assign(tf.ones(8))
        u[:, -1].assign(u[:, -2])
        u.assign_add(0.2 * tf.nn.depthwise_conv2d(u[tf.newaxis, ..., tf.newaxis], stencil, [1] * 4, "SAME")[0, :, :, 0])
    return tf.reduce_sum(u), u[3, 3], u[1, 7]


def spectral_blur(tf):
    width, image = tf.Variable(0.3), waves(6, 8)
    x, y = tf.meshgrid(tf.range(-4.0, 4.0), tf.range(-3.0, 3.0))
    with tf.GradientTape() as tape:
        window = tf.signal.ifftshift(tf.exp(-width * (x**2 + y**2)))
        blurred = tf.math.real(
            tf.signal.ifft2d(tf.signal.fft2d(tf.cast(image, tf.complex64)) * tf.complex(window, 0.0))
        )
        loss = tf.norm(blurred - image)
    return loss, tape.gradient(loss, width)


def masked_rnn(tf):
    table, w = tf.Variable(waves(7, 3)), tf.Variable(waves(6, 3))
    tokens, lengths = tf.reshape(tf.range(12) % 7, [3, 4]), [4, 2, 3]
    mask, state = tf.sequence_mask(lengths), tf.zeros([tf.shape(tokens)[0], 3])
    with tf.GradientTape() as tape:
        inputs = tf.nn.embedding_lookup(table, tokens)
        inputs.set_shape([None, 4, 3])
        for t in range(inputs.shape.with_rank(3)[1]):
            state = tf.where(mask[:, t : t + 1], tf.tanh(tf.concat([inputs[:, t], state], -1) @ w), state)
        loss = tf.reduce_sum(state**2)
    table.scatter_sub(tape.gradient(loss, table))
    return loss, tf.norm(table)


def gaussian_process(tf):
    x, y = tf.linspace(0.0, 3.0, 9)[:, None], waves(9, 1)
    scales = tf.Variable([0.1, -0.5])
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            length, noise = tf.exp(scales)
            chol = tf.linalg.cholesky(tf.exp(-(((x - tf.transpose(x)) / length) ** 2)) + noise * tf.eye(len(x)))
            cost = tf.reduce_sum(y * tf.linalg.cholesky_solve(chol, y)) / 2
            cost += tf.reduce_sum(tf.math.log(tf.linalg.diag_part(chol)))
        grad = inner.gradient(cost, scales)
    return cost, *tf.linalg.matvec(tf.linalg.pinv(outer.jacobian(grad, scales)), grad)


def physics_informed_network(tf):
    w, u = tf.Variable(waves(1, 5)), tf.Variable(waves(5, 1))
    points = tf.convert_to_tensor(np.linspace(0, 1, 6)[:, None], dtype=tf.float32)
    with tf.GradientTape() as training:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(points)
            value = tf.sin(points @ w) @ u
            slope = tape.gradient(value, points)
        loss = tf.reduce_mean((tape.gradient(slope, points) + np.pi**2 * value) ** 2)
    return loss, tf.linalg.global_norm(training.gradient(loss, [w, u]))


def n_bodies(tf):
    State = collections.namedtuple("State", "position velocity")

    def step(state, dt):
        gaps = state.position[None] - state.position[:, None]
        pull = tf.reduce_sum(gaps * tf.math.rsqrt(tf.reduce_sum(gaps**2, -1, keepdims=True) + 0.1) ** 3, axis=1)
        return tf.nest.map_structure(lambda x, rate: x + dt * rate, state, State(state.velocity, pull))

    start = State(tf.constant(waves(4, 2)), tf.zeros([4, 2]))
    with tf.GradientTape() as tape:
        tape.watch(start)
        spread = tf.math.reduce_std(tf.scan(step, tf.fill([6], 0.05), start).position[-1])
    return spread, tf.norm(tape.gradient(spread, start).velocity)


def clusters_and_fits(tf):
    points = tf.constant(waves(20, 2))
    centres = points[:3]
    for _ in range(3):
        nearest = tf.argmin(tf.norm(tf.expand_dims(points, 1) - centres, axis=2), 1, output_type=tf.int32)
        centres = tf.math.unsorted_segment_mean(points, nearest, 3)
    fit = tf.linalg.lstsq(tf.pad(points[:, :1], [[0, 0], [1, 0]], constant_values=1), points[:, 1:])
    return tf.reduce_sum(centres), tf.unique_with_counts(nearest).count[0], *fit[:, 0]
