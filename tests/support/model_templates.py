"""The bodies that `random_models` draws from. Each is that of a function from u to a number.

`$(t y)` is a random expression in those names and the parameters. It lies between -1 and 1, is
continuous, and has no slope above 1, so roots are unique and iterations contract. `$!(t y)` may
also jump where the first name passes a threshold. `{a|b}` is a choice.
"""

LOOPS = """
s = $(u)
for k in range({0|1|3|len(D)}):
    s = 0.7 * s + $!(s u) * D[k]
return s

s, r = u, {0.0|0|1|$()}
for {d, e in zip(D, E)|e, d in zip(D[::-1], E[1:])|d, e in np.column_stack([D, E])}:
    s, r = {r|$!(d s)}, $(s r e) + s / 3
return s + r

h = np.{zeros|ones}(len(D))
h[0] = $(u)
for k in range({1|2|5}, len(D){|, 2}):
    s, r = h[k - 1], h[{k - 2|0|k|-1|k // 2}]
    h[k] {=|+=|*=} $!(s r) * D[k]
return {np.mean(h * E)|h[-1]|np.std(h)|h[3] + h[-2]}

h = np.zeros(len(D))
for k in {range(len(D) - 2, -1, -1)|reversed(range(len(D) - 1))}:
    s = h[k + 1]
    h[k] = $(s u) + E[k] / 3
return np.mean(h * D)

items = [u, $()]
for k, d in enumerate(D{|, 1}):
    s, r = items[-1], items[{-2|0|-1}]
    items.append($!(d s r) + {0|k / 500|np.sin(k)})
return {np.mean(items)|items[-1]|sum(items[2:]) / 99|np.mean(np.array(items)[2:] * E)|max(items)}

s, n = u, 0
for d in {D|D.tolist()|GAPS}:
    if {d < 0.137|np.isnan(d)|d != d|not d > s|s > d}:
        {continue|continue|s = s / 2}
    n += 1
    s = $(s d) + s / 2
return s + n / 99

s = 0.0
for k in range(len(D)):
    s += {0.02|0.05} * (1.5 + $(s u))
    if {s > 2.137|k > 57|D[k] > 2.137}:
        {break|return s * $()}
{|else:\\n    s = -s}
return s + {0|k / 99}

y = np.array([u, $(), 0.0])
for d in D:
    s, r = y[0], y[{1|-1}]
    {y = 0.6 * y[::-1]|y = 0.5 * M @ y|y *= 0.7|y = np.roll(y, 1) / 2|y = np.tanh(y - y.mean())}
    y[{0|1|-1|:2}] += $!(s r d)
return y @ M[0]

n = {1|2|6}
A, y = 3 * np.eye(n)[::-1] + np.outer(D[:n], E[:n]) * $({u|}) / 30, np.ones(n)
P = A @ A.T
for d in D:
    s = y[0]
    y = {np.linalg.solve(A, y)|np.linalg.inv(A) @ y|y @ A / 9|sl.solve_triangular(P, y)}
    y = {y|sl.cho_solve(sl.cho_factor(P), y)|y / np.linalg.det(A)|y / np.linalg.eigvalsh(P)}
    y = {y|np.sort(y)|np.cumsum(y) / n} + $(s d)
return y[-1]

P, s = np.eye(3), 0.0
for d, e in zip(D, E):
    P = M @ P @ M.T / 4 + np.eye(3) * (1.5 + $(u))
    gain = {P[0] / (1 + P[0, 0])|np.linalg.solve(P + np.eye(3), P[0])}
    P {-=|= P -} np.outer(gain, P[0]) / 2
    s += {np.log(P[0, 0])|np.linalg.slogdet(P)[1]|gain[1]} * d + $(e) * gain[0]
return s / 99

s = u
for row in D[:{60|90}].reshape({-1, 3|3, -1|30, -1}):
    r = {0.0|s}
    for d in row:
        r = r / 2 + $!(d r s)
    s = s / 2 + {r|r * row[0]}
return s

best, total = {-np.inf|-1.0|u}, 0.0
for d, e in zip(D, E):
    s = $(d e u) * d
    {best = max(best, s)|best = np.maximum(s, best)|best = s if s > best else best}
    total += best
return total / 99

values, s = np.zeros(3), 0.0
for choice, d in zip(CHOICES, D):
    s += values[choice] - {np.log(np.sum(np.exp(values)))|np.max(values)|values[1 - choice]}
    values[choice] += (1.2 + $(u)) / 3 * (d - values[choice])
return s / 99

state = dict(level=u, trend=0.0)
for k in range(len(D)):
    s = state["level"]
    state["level"] = $(s) + state["trend"] / 2 + M[k % 3, {0|(k + 1) % 3}]
    state["trend"] = (state["level"] - s) * D[k] / 9
return state["level"]

return {np.mean|sum|max}([$!(d e u) * e / 9 for d, e in zip(D, E){| if e > 0.137}])

return np.mean(np.vectorize(lambda d: $!(d u){|, otypes=[float]})(D))

s, r = {u|0.0}, {np.inf|9.0}
while abs(s - r) > 1e-14:
    s, r = $(s u) / 2, s
return s

s = {u|1.0}
for _ in range(200):
    step = (s - $(s u) / 2) / {1|1.1}
    s -= step
    if abs(step) < 1e-14:
        {break|return s}
return s

low, high = -2.0, {2.0|3 + $(u)}
{while high - low > 1e-14|for _ in range(60)}:
    s = (low + high) / 2
    if {2 * s + $(s u) > 0|not 2 * s < $(s u)}:
        high = s
    else:
        low = s
return {s|low|(low + high) / 2}

left, total = {u * u|1 + $(u)|abs(u)}, 0.0
while left > {1e-9|0.0137}:
    left, total = 0.9 * left, total + {left|$() / 99|left * $(left)}
return total

s, term, k = 0.0, 1.0, 0
while {abs(term) > 1e-16|k < 80}:
    s, k = s + term, k + 1
    term *= 2 * $(u) / k
return s
"""

ROOTS = """
ends = {-2, 2|2.0, -3.0|-3 + $(), 3 + $(u)}
return optimize.{brentq|brenth|bisect|ridder|toms748}(lambda z: 2 * z + $(z u), *ends, xtol=1e-14)

def f(z, w):
    return {z**3 + 2 * z|2 * np.sinh(z)|-2 * z|2 * z + abs(z) / 2} + $(z w)
return optimize.brentq(f, -2, 2, {(u,)|args=(u,)|args=u}, full_output=True)[{0|1].root * [1][0}]

return optimize.brentq(lambda z: {z|z * (2 + $(z))|np.expm1(z)} - u * u / (1 + u * u), 0, 2)

return optimize.brentq(lambda z: {np.sqrt(z)|math.sqrt(z)|z**0.3} - 1.1 - $(u), 0, 99, xtol=1e-15)

return optimize.brentq(lambda z: z - $(u), -0.371, 0.913)

return optimize.newton(lambda z: 3 * z + $(z u), {0|0.5|u}{|, x1=0.3}, tol=1e-13)

w = 1.5 + $(u)
return optimize.newton(lambda z: z * z - w, {1.0|w}, lambda z: 2 * z, tol=1e-13)

return optimize.newton(lambda z: z - np.sin(z) * $(u) / 2 - D[:4], np.zeros(4), tol=1e-13) @ E[:4]

return float(optimize.fixed_point(lambda z: $(z u) / 2, {0.0|u}, xtol=1e-13, method="iteration"))

how = dict({bracket=[-2, 2]|x0=0.1, x1=0.3|bracket=(2, -2), method="ridder"|x0=0.5})
return optimize.root_scalar(lambda z: 3 * z + $(z u), xtol=1e-13, **how).root

def f(y):
    s, r = y
    return {list|np.array|tuple}([3 * s + $(s r u), {3|-4} * r + $(r s) + s / 2])
return {optimize.fsolve(f, [0.3, 0.5], xtol=1e-13)|optimize.root(f, [1, u], tol=1e-13).x} @ M[0, :2]

def f(y):
    return (M + 3 * np.eye(3)) @ y + np.tanh(y) * $() - [u, 1, $(u)]
return optimize.root(f, np.ones(3), method="{hybr|lm}", tol=1e-13).x[{0|-1}]
"""

INTEGRALS = """
ends = {0, 1|0, u|u, $()|2, -1|-1, 1 + u * u|u, u}
return integrate.quad(lambda t: $!(t u), *ends, **SPLIT)[0]

ends = {0, np.inf|-np.inf, u|-np.inf, np.inf|np.inf, $(u)}
return integrate.quad(lambda t: $(t u) * {np.exp(-t * t)|(1 + t * t) ** -4}, *ends, **TIGHT)[0]

w = 1.5 + $(u)
def f(t):
    return $(t) * {np.sqrt(t)|np.log(t)|t**w|t ** (w - 1)|1 / math.sqrt(t)|t * math.log(t)}
return integrate.quad(f, 0, {1|w|u * u + 0.1}, **TIGHT)[0]

w = 1.5 + $(u)
return integrate.quad(lambda t: $(t) * np.sqrt(w * w - t * t), {0|-w}, w, **TIGHT)[0]

w = $(u)
def f(t):
    return {abs(t - w)|(t > w)|max(t, w)} * $(t)
return integrate.quad(f, -2, 2, points=[w], **TIGHT)[0]

how = {"cos", 3 + $()|"sin", 5.0|"alg", (0.5, 1.5 + $())}
return integrate.quad(lambda t, w: $(t w), 0, 2, (u,), weight=how[0], wvar=how[1], **TIGHT)[0]

return integrate.quad_vec(lambda t: np.array([$(t), t * u]), 0, {1|$(u)}, **TIGHT)[0] @ M[0, :2]

return integrate.dblquad(lambda s, t: np.sin(s * u + t), 0, $(), {0|np.sin}, {1|lambda t: t * u})[0]

return integrate.fixed_quad(lambda t: np.sin(t * u) * $(), {0|$()}, 2, n={3|20})[0]
"""

ODES = """
def f(t, y):
    s, r = y
    return [$!(t s r) - s, {-r|-40 * r|s} + $(s u)]
found = integrate.solve_ivp(f, (0, 3), [{0|u|1}, $()], t_eval={[0, 1, 3]|[0.5, 2]|[3]}, **IVP)
return np.sum(found.y[{0|1|:, -1}])

span = {0, 2|2, 0|0, 2 + $(u)|$(), 2|u, u + 1}
found = integrate.solve_ivp(lambda t, y, w: [$!(t w) - y[0] / 2], span, [$()], args=(u,), **IVP)
return found.y[0, -1] + {0|found.t[-1]|found.y[0, 0]}

def f(y, t):
    s, r = y
    return {np.array|list|tuple}([r, $!(t s u) - s])
times = {[0, 1, 2]|[0, 0, 1, 1, 2]|[2, 1, 0]|np.linspace(0, 2 + $(u), 5)|[$(), 1.5, 2]}
return np.sum(integrate.odeint(f, [u, {0|$()}], times, **ODEINT)[{-1|1:, 0|:}])

def f(t, y):
    s = y[0]
    return [1.5 + $!(s t u)]
return integrate.solve_ivp(f, (0, 3), [-1.5 + $()], **IVP).y[0, -1]

w = 1.5 + $(u)
def f(t, y):
    return [{1|w} - y[0] ** {w|2|1.5}, {np.sqrt(y[0])|y[0] ** w / (1 + y[0] ** w)} - y[1]]
return integrate.solve_ivp(f, (0, 2), [{0|0.0|0.5}, 0], **IVP).y[{0|1}, -1]

mass = 2 * np.eye(6)[::-1] + np.outer(D[:6], E[:6]) * $(u) / 30
def f(t, y):
    return np.linalg.solve(mass, $(t) - y[::-1])
return integrate.solve_ivp(f, (0, 1), D[:6], **IVP).y[0, -1]

def lands(t, y):
    return y[0] - {0|$(u) / 3|t / 9}
lands.terminal, lands.direction = {True|False}, {-1|0}
def f(t, y):
    r = y[1]
    return [r, $(r t) - 2]
found = integrate.solve_ivp(f, (0, 4), [1.0, $(u)], events=lands, **IVP)
return {found.t_events[0][0]|found.y_events[0][0, 1]|found.t[-1] + found.y[1, -1]}

found = integrate.solve_ivp(lambda t, y: M @ y * $(t u), (0, 2), M[0], dense_output=True, **IVP)
return np.sum(found.sol({1.3|1 + $(u)|[0, 0.5, 2]|np.array([1.5, 0.2])}))

y = np.array([0.0, u])
def f(y, t):
    return [-y[0] * (1.5 + $(t)), y[0] - y[1]]
for k in range({2|4}):
    {y[0] += 1 + $()|y = y + [1, 0]}
    y = integrate.odeint(f, y, [k, k + 1], **ODEINT)[1]
return y[1]

def f(t, y):
    drive = {np.interp(t, [0, 0.7, 1.1, 2], D[:4])|D[int(t)]|(t % 0.9 < 0.4)|(t > 1 + $(u) / 2)}
    return drive * $(u) - y
return integrate.solve_ivp(f, (0, 2.5), [{0|u}], **IVP).y[0, -1]

def f(y, t):
    s = y[1]
    return [{-3000|-1e5} * (y[0] - np.sin(s * u)), $(t s) + y[0]]
return integrate.odeint(f, [{0|1}, $()], [0, 1, 2], **ODEINT)[-1] @ M[0, :2]
"""
FAMILIES = {
    name: [body.replace("\\n", "\n") for body in text.strip().split("\n\n")]
    for name, text in {"loop": LOOPS, "root": ROOTS, "integral": INTEGRALS, "ODE": ODES}.items()
}

UNARY = "np.sin(A); math.sin(A); np.tanh(A); -A; np.cos(A); A**2 / 2; sp.erf(A / 2); abs(A)"
BINARY = (
    "(A + B) / 2; (A - B) / 2; (A + B) / 2; A * B / 2; A * B / 2; np.sin(A / (3 + B)); max(A, B);"
    " np.minimum(A, B); np.logaddexp(A, B) / 2"
)
JUMPS = "(A if NAME > B else C); np.where(NAME < B, A, C)[()]; (NAME > B) * A"
