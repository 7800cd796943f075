def convolve(image, weights, result, height, width):
    result[...] = 0
    for i in range(len(weights)):
        for j in range(len(weights)):
            result += weights[i, j] * image[i : i + height, j : j + width]
