"""The statements that `random_programs` draws from.

A and B are earlier results. Other capitals are one of the `WORDS`, or a method of its `_Blanks`.
Thresholds are irregular numbers, so that rounding never decides a comparison.
"""

import re

EXPRESSIONS = """
UNARY(A); UNARY(A); A SIGN B; A SIGN DATA; DATA SIGN A; A SIGN NUMBER; BINARY(A, B); BINARY(A, DATA)
BINARY(DATA, A); BINARY(A, np.sum(np.sin(B))); A / (2 + np.sin(B)); (2 + np.cos(A)) ** np.tanh(B)
A ** COUNT; (1 + A * A) ** NUMBER; np.log(1 + A * A); np.sqrt(1 + A**2)
(A + 0.137) % 0.731; (A + 0.137) // 0.731 + A
np.where(A > 0.137, np.sqrt(abs(A)), B); np.where(MASK, A, NUMBER); np.clip(A, -0.371, 0.913)
np.where(A > 0.137, np.log(A), A); (A > 0.137) * B; ((A > -0.371) & ~(A > 0.913)) * A
np.select([A < -0.371, A < 0.913], [A, B], NUMBER); (A + 0.137).astype(int) * A; np.sinc(A)
np.piecewise(A, [A > 0.137], [np.sin, np.cos]); np.nan_to_num(np.log(A - 0.137))
np.round(A + 0.0137, 1); A[KEY]; A[KEY]; A[KEY]; A.T; A.transpose(ORDER); A.reshape(SHAPE)
A.ravel(); A.flatten('F'); A.copy(); A.reshape(SHAPE, order='F'); np.array(A, order='F')
np.asarray(A); np.ascontiguousarray(A); np.copy(A); np.expand_dims(A, AXIS); np.squeeze(A)
np.flip(A, AXIS); np.roll(A, COUNT, AXIS); np.tile(A, COUNT); np.repeat(A, COUNT, AXIS)
np.stack([A, B], AXIS); np.concatenate([A, DATA, B], AXIS); np.append(A, B); np.array([A, B])
np.pad(A, COUNT); np.pad(A, 1, 'edge'); np.diag(A); np.tril(A); np.delete(A, 0, AXIS)
np.broadcast_to(A, (COUNT, *np.shape(A))); np.take(A, PLACES, AXIS); np.split(A, [COUNT], AXIS)[1]
np.zeros_like(A); np.ones(np.shape(A)); np.full(SHAPE, np.sum(A)); np.array(DATA, float)
np.r_[A, NUMBER]; REDUCE(A); REDUCE(A, axis=AXIS); REDUCE(A, axis=AXIS, keepdims=True)
A - REDUCE(A, axis=AXIS, keepdims=True); np.mean(A, axis=(0, -1)); np.sum(A, where=MASK)
np.average(A, weights=2 + np.sin(B)); np.prod(np.cos(A), AXIS)
np.nanmean(np.where(MASK, np.nan, A)); np.var(A, ddof=1); np.max(A, initial=0.137)
np.sum(A > 0.137) * B; np.cumsum(A, AXIS); np.cumprod(np.cos(A)); np.maximum.accumulate(A, AXIS)
np.diff(A, COUNT, AXIS); np.gradient(A, axis=AXIS); np.trapezoid(A, axis=AXIS); integrate.simpson(A)
sp.softmax(A, AXIS); np.sort(A, AXIS); np.median(A, AXIS); np.percentile(A, 37)
np.ravel(A)[np.argmax(A + RAMP)]; A[np.argsort(A + RAMP)]; np.sum(A[A > 0.137] ** 2)
np.mean(np.sin(A[A < 0.913])); A[A > 0.137]; np.take_along_axis(A, np.argsort(A + RAMP, AXIS), AXIS)
A @ MATRIX; A @ MATRIX; MATRIX.T.dot(A.T); A @ B; A.T @ A; np.dot(A, B); np.inner(A, B)
np.outer(A, B); np.einsum('...i,...i', A, B); np.einsum('ij,kj->ki', A, B); np.tensordot(A, B, 1)
np.kron(A, B); np.trace(A); np.cross(A, B); np.subtract.outer(A, B); np.convolve(A, B, MODE)
np.correlate(A, B, MODE); np.cov(A); np.polyval(A, np.sin(B))
np.interp(A, np.linspace(-2.1, 1.9, np.size(B)), np.ravel(B))
np.bincount(abs(PLACES), np.take(A, PLACES)); signal.lfilter([1, 0.5], [2, np.tanh(np.sum(B))], A)
np.linalg.solve(SQUARE, A); np.linalg.inv(SQUARE); np.linalg.slogdet(SQUARE)[1]
np.linalg.cholesky(SQUARE); sl.cho_solve(sl.cho_factor(SQUARE), A); sl.solve_triangular(SQUARE, A)
np.linalg.det(SQUARE / 3); abs(np.exp(1j * A) + 2 + B * 1j); np.angle(2 + np.sin(A) + 1j * B)
((A + 1j) / (B - 2j)).real; stats.norm.logpdf(A, B, 1.5); stats.t.cdf(A, 3); sp.gammaln(1 + A * A)
sp.xlogy(A, 2 + np.sin(B)); math.sin(ELEMENT) * B; float(ELEMENT) + B; max(ELEMENT, 0.137) * B
sum(A); np.array([UNARY(a) for a in A])
np.fft.fft(A, axis=AXIS, norm='ortho').imag; np.fft.irfft(np.fft.rfft(A) * 1j, LENGTH)
signal.fftconvolve(A, B, MODE); signal.convolve(A, B, MODE)
np.linalg.eigvalsh(SQUARE + np.diag(np.sin(np.arange(len(A)))))
np.linalg.lstsq(A + RAMP, B)[0]; np.linalg.pinv(A + RAMP); np.polyfit(A + RAMP, B, COUNT)
"""
WRITES = """
A[KEY] = NUMBER; A[KEY] = np.sum(np.sin(B)); A[KEY] = UNARY(A[KEY]); A[KEY] SIGN= np.mean(B)
A[KEY] = B[KEY]; A SIGN= B; A SIGN= DATA; A[...] = DATA; A[1:] SIGN= A[:-1]; A[:] = A[::-1]
A[A > 0.137] = NUMBER; A.fill(ELEMENT); A[A > 0.137] *= np.mean(B); A[MASK] = B[MASK]
np.multiply(A, B, out=A); np.add(A, 1, out=A, where=MASK); np.fill_diagonal(A, np.mean(B))
np.add.at(A, PLACES, np.mean(B)); A.sort(); A.flat[-1] = np.mean(B); np.copyto(A, B)
"""
BLOCKS = """
if ELEMENT > 0.137:
    RESULT = UNARY(A)
else:
    RESULT = A * NUMBER

RESULT, state = np.zeros(LENGTH), np.mean(B)
for k in range(len(RESULT)):
    state = np.tanh(BINARY(state, np.ravel(A)[k % np.size(A)])) / 2
    RESULT[k] += state + RESULT[k - 1] / 2

RESULT = np.array(A)
for k in range(LENGTH if np.size(A) < 200 else 2):
    RESULT SIGN= 0.1 * np.sin(np.roll(RESULT, 1) + k)

RESULT, items = 0.0, []
for a in np.ravel(A)[:LENGTH]:
    if a > 0.913:
        RESULT += math.log(a)
        items.append(a * NUMBER)
    elif -0.371 < a < 0.137:
        items.append(RESULT)
    else:
        RESULT = RESULT / 2 + (a if RESULT > 0.137 else a * a)
        items.append(1.0)
RESULT = np.array(items) + RESULT

RESULT = np.zeros(np.shape(A))
for k, a in enumerate(np.ravel(A)[:LENGTH]):
    if a < 0.137:
        continue
    RESULT[k] = math.sqrt(a) + RESULT[k - 1] / 2

RESULT = 1.137 + np.mean(A * A)
while RESULT > 0.371:
    RESULT = RESULT / 3

RESULT = np.eye(2)
for k in range(LENGTH):
    RESULT = np.linalg.inv(RESULT @ RESULT.T + np.eye(2)) + np.sin(ELEMENT + k) / 3
"""
TEMPLATES = [
    *(f"RESULT = {text.strip()}" for text in re.split("[;\n]", EXPRESSIONS.strip())),
    *(f"{text.strip()}\nRESULT = A" for text in 2 * re.split("[;\n]", WRITES.strip())),
    *2 * BLOCKS.strip().split("\n\n"),
]
WORDS = {
    "UNARY": "np.sin np.cos np.tanh np.arctan np.negative np.square np.exp np.expm1 np.arcsinh abs"
    " sp.erf sp.expit",
    "BINARY": "np.add np.subtract np.multiply np.maximum np.minimum np.logaddexp np.hypot",
    "REDUCE": "np.sum np.mean np.var np.max np.min np.ptp np.linalg.norm sp.logsumexp",
    "SIGN": "+ - *",
    "COUNT": "0 1 2 3",
    "LENGTH": "3 20 150",
    "MODE": "'full' 'same' 'valid'",
}
