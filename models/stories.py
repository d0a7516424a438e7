"""Makes up the little stories that the tiny model learns from."""

import random
from collections.abc import Sequence
from typing import TypeVar

Choice = TypeVar("Choice")

NAMES = {
    "she": ("Mia", "Nora", "Lily", "Ada", "Rosa", "Ivy", "Hana", "Zoe"),
    "he": ("Tom", "Ben", "Omar", "Leo", "Finn", "Sam", "Hugo", "Kai"),
}
WORDS = {
    "trait": ("little", "brave", "curious", "sleepy", "clever", "shy", "cheerful", "young"),
    "animal": ("fox", "rabbit", "mouse", "bear", "cat", "dog", "hedgehog", "badger", "goat", "squirrel"),
    "helper": ("owl", "crow", "turtle", "frog", "duck", "horse", "beaver", "heron"),
    "home": ("by the river", "in the forest", "on a green hill", "near the sea", "behind the mill"),
    "color": ("red", "blue", "yellow", "green", "silver", "golden"),
    "thing": ("kite", "ball", "hat", "boat", "scarf", "drum", "bell", "book"),
    "spot": ("under the bridge", "in the tall grass", "behind a big stone", "beside the pond"),
    "time": ("One morning", "One windy day", "One evening", "One day in spring", "One cold night"),
    "food": ("apples", "warm bread", "berries", "honey cake", "carrot soup", "plums"),
    "weather": ("rain", "snow", "hail"),
}
# A story is one opening and then one plot. Each step of a plot offers a few ways to say it.
OPENINGS = (
    "Once upon a time, there was a {trait} {animal} named {name}. {They} lived {home}.",
    "Once upon a time, a {trait} {animal} named {name} lived {home}.",
    "Long ago, there lived a {trait} {animal} called {name}.",
    "{name} was a {trait} {animal} who lived {home}.",
)
LOST_THING = (
    ("{name} had a {color} {thing}, and {they} took it everywhere.", "{name} loved {their} {color} {thing}."),
    ("{time}, the {thing} was gone!", "{time}, the wind carried the {thing} away."),
    (
        '"Do not cry," said a kind {helper}. "I will help you look."',
        "{name} was sad, so {they} asked the old {helper} for help.",
    ),
    ("At last they found the {color} {thing} {spot}.", "They looked all day, and found it {spot}."),
    (
        "{name} thanked the {helper}, and they were friends ever after.",
        "{name} was so happy that {they} shared {their} {food} with the {helper}.",
    ),
)
STORM = (
    ("{time}, the {weather} began to fall.", "{time}, dark clouds came, and with them came the {weather}."),
    (
        "{name} heard a knock at the door. It was a cold, wet {helper}.",
        "{name} saw a lonely {helper} {spot}.",
    ),
    ('"Come in and get warm," said {name}.', '"You can stay with me," {they} said.'),
    ("They ate {food} by the fire until the {weather} stopped.", "They told stories and ate {food}."),
    (
        "The next day, the {helper} gave {name} a {color} {thing} to say thank you.",
        "From then on, the {animal} and the {helper} were the best of friends.",
    ),
)
HEAVY_BASKET = (
    ("{They} was always hungry. {time}, {they} found a big basket of {food} {spot}.",),
    ("{name} pushed and pulled, but the basket would not move.", "It was too heavy for one {animal}."),
    ('"Let us try together," said a friendly {helper}.', "Then a strong {helper} came to help."),
    ("Step by step, they carried the {food} home.", "Together they lifted the basket and took it home."),
    (
        "That night, {name} and the {helper} had a feast under the stars.",
        "{name} learned that hard work is easy with a friend.",
    ),
)


def pick(generator: random.Random, choices: Sequence[Choice]) -> Choice:
    """Favours the earlier choices, so that greedy decoding meets no near ties."""
    return generator.choices(choices, [1 / (rank + 1) for rank in range(len(choices))])[0]


def story(generator: random.Random) -> str:
    they, their = pick(generator, (("she", "her"), ("he", "his")))
    words = {slot: pick(generator, choices) for slot, choices in WORDS.items()}
    words |= {"name": pick(generator, NAMES[they]), "they": they, "They": they.title(), "their": their}
    steps = (OPENINGS, *pick(generator, (LOST_THING, STORM, HEAVY_BASKET)))
    return " ".join(pick(generator, step) for step in steps).format(**words) + " The end."
