"""A signalling network from the flow cytometry of Sachs, Perez, Pe'er, Lauffenburger and Nolan (2005).

Run it as ``python -m examples.sachs_network``, with the data that docs/data.md describes.
"""

from matplotlib import pyplot

from examples import real_data
from rate_torch.models import NDAG


def main():
    cells, known = real_data.sachs()  # the columns are in causal order, which the model cannot learn
    network = NDAG().fit(cells)
    print(network)

    edges = network.to_frame().query("selected")
    edges = edges.assign(known=[pair in known for pair in zip(edges["parent"], edges["child"], strict=True)])
    print(edges.round(2).to_string(index=False))

    figure, (left, middle, right) = pyplot.subplots(1, 3, figsize=(17, 5.5), layout="constrained")
    network.plot(ax=left)
    network.plot_pip(ax=middle)
    network.plot_curve("erk", "akt", ax=right)
    figure.savefig("sachs.png")
    network.to_graphml("sachs.graphml")
    return edges


if __name__ == "__main__":
    main()
