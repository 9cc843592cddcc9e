"""Black-Scholes prices of 2^22 calls and puts: exp, log, sqrt and division."""

import math

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1 << 22
FLOPS = 119  # for each option, with exp and log counted as treadle's polynomials for them

# The normal distribution by Abramowitz and Stegun's formula 26.2.17.
P, B1, B2, B3, B4, B5 = np.float32(
    [0.2316419, 0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429]
)
PEAK, HALF, ONE = np.float32([1 / math.sqrt(2 * math.pi), 0.5, 1])


def normal_cdf(d):
    k = 1.0 / (1.0 + P * abs(d))
    series = B1 + k * (B2 + k * (B3 + k * (B4 + k * B5)))
    tail = PEAK * math.exp(-0.5 * d * d) * k * series
    return 1.0 - tail if d > 0 else tail


def kernel(rate, sigma, spot, strike, years, call, put):
    i = td.grid(1)
    if i < spot.size:
        s, x, t = spot[i], strike[i], years[i]
        spread = sigma * math.sqrt(t)
        d1 = (math.log(s / x) + (rate + 0.5 * sigma * sigma) * t) / spread
        present = x * math.exp(-rate * t)
        price = s * normal_cdf(d1) - present * normal_cdf(d1 - spread)
        call[i] = price
        put[i] = price - s + present


OPENCL = """
float normal_cdf(float d) {
    float k = 1.0f / (1.0f + 0.2316419f * fabs(d));
    float series = 0.31938153f
        + k * (-0.356563782f + k * (1.781477937f + k * (-1.821255978f + k * 1.330274429f)));
    float tail = 0.39894228f * exp(-0.5f * d * d) * k * series;
    return d > 0 ? 1.0f - tail : tail;
}

kernel void black_scholes(float rate, float sigma, global const float *restrict spot,
                          global const float *restrict strike, global const float *restrict years,
                          global float *restrict call, global float *restrict put) {
    size_t i = get_global_id(0);
    float s = spot[i], x = strike[i], t = years[i];
    float spread = sigma * sqrt(t);
    float d1 = (log(s / x) + (rate + 0.5f * sigma * sigma) * t) / spread;
    float present = x * exp(-rate * t);
    float price = s * normal_cdf(d1) - present * normal_cdf(d1 - spread);
    call[i] = price;
    put[i] = price - s + present;
}
"""

CUDA = """
__device__ float normal_cdf(float d) {
    float k = 1.0f / (1.0f + 0.2316419f * fabsf(d));
    float series = 0.31938153f
        + k * (-0.356563782f + k * (1.781477937f + k * (-1.821255978f + k * 1.330274429f)));
    float tail = 0.39894228f * expf(-0.5f * d * d) * k * series;
    return d > 0 ? 1.0f - tail : tail;
}

extern "C" __global__ void black_scholes(
    float rate, float sigma, const float *__restrict__ spot, const float *__restrict__ strike,
    const float *__restrict__ years, float *__restrict__ call, float *__restrict__ put, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;
    float s = spot[i], x = strike[i], t = years[i];
    float spread = sigma * sqrtf(t);
    float d1 = (logf(s / x) + (rate + 0.5f * sigma * sigma) * t) / spread;
    float present = x * expf(-rate * t);
    float price = s * normal_cdf(d1) - present * normal_cdf(d1 - spread);
    call[i] = price;
    put[i] = price - s + present;
}
"""


def loop(rate, sigma, spot, strike, years, call, put):
    def cdf(d):  # with float32 constants, since a literal would make Numba use float64
        k = ONE / (ONE + P * abs(d))
        series = B1 + k * (B2 + k * (B3 + k * (B4 + k * B5)))
        tail = PEAK * math.exp(-HALF * d * d) * k * series
        return ONE - tail if d > 0 else tail

    for i in prange(spot.size):
        s, x, t = spot[i], strike[i], years[i]
        spread = sigma * math.sqrt(t)
        d1 = (math.log(s / x) + (rate + HALF * sigma * sigma) * t) / spread
        present = x * math.exp(-rate * t)
        price = s * cdf(d1) - present * cdf(d1 - spread)
        call[i] = price
        put[i] = price - s + present


def case(rng, n=N):
    def cdf(d):
        k = 1 / (1 + P * abs(d))
        tail = PEAK * np.exp(-d * d / 2) * np.polyval([B5, B4, B3, B2, B1, 0], k)
        return np.where(d > 0, 1 - tail, tail)

    rate, sigma = np.float32([0.02, 0.3])
    s, x, t = (rng.uniform(*span, n).astype(np.float32) for span in [(5, 30), (1, 100), (0.25, 10)])
    spread = sigma * np.sqrt(t)
    d1 = (np.log(s / x) + (rate + sigma * sigma / 2) * t) / spread
    present = x * np.exp(-rate * t)
    call = s * cdf(d1) - present * cdf(d1 - spread)
    put = present * cdf(spread - d1) - s * cdf(-d1)
    inputs, outputs = [rate, sigma, s, x, t], [np.zeros(n, np.float32)] * 2
    # Prices reach 100, and Intel's relaxed math gets three or four digits of them right.
    return Case(
        n // 256, 256, inputs, outputs, [call, put], extents=[n], tolerance=0.05, flops=FLOPS * n
    )
