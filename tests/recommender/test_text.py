"""Sentence models, with a real one; and users' own vectors."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from numpy.testing import assert_allclose
from serving import ADMIN, in_process, items, post
from shop_logs import checksum

import palate
from palate.data import text

NEW = {"a": {"title": "Fettuccine"}, "b": {"title": "Frankfurters for grilling"}}


@pytest.fixture(scope="module")
def fitted_with_text(sentence_model):
    export = palate.synthetic.orders(200)
    titles = {sku: {"title": name} for sku, name in zip(export["sku"], export["name"], strict=True)}
    return palate.Recommender(text=sentence_model).fit(export, items=titles)


@pytest.fixture
def without_the_model(monkeypatch):
    def refuse(source):
        raise AssertionError(f"{source} was opened")

    return lambda: monkeypatch.setattr(text, "sentence_model", refuse)


def test_embeddings_match_the_published_ones(sentence_model):
    """Sentence Transformers' quick start gives these cosines for all-MiniLM-L6-v2."""
    sentences = [
        "The weather is lovely today.",
        "It's so sunny outside!",
        "He drove to the stadium.",
        "",
    ]
    vectors = text.sentence_model(sentence_model).embed(sentences)
    assert_allclose(
        (vectors @ vectors.T)[[0, 0, 1], [1, 2, 2]], [0.6660, 0.1046, 0.1411], atol=2e-3
    )
    assert np.isnan(vectors[3]).all()


def test_new_items_are_placed_by_meaning(fitted_with_text, tmp_path, without_the_model):
    fitted_with_text.save(tmp_path / "model")
    rec = palate.load(tmp_path / "model")
    rec.add_items(NEW)
    rec.save(tmp_path / "model")
    without_the_model()
    rec = palate.load(tmp_path / "model")
    rec.update_items({"a": {"price": 2}})
    for own in (rec, rec.copy().refit()):
        pasta, meat = (own.search(words).items[:1] for words in ("spaghetti", "burgers"))
        for item, like in (("a", pasta), ("b", meat)):
            reasons = own.explain(None, item, given=pasta + meat)
            assert [max(reasons, key=lambda reason: reason.effect).item] == like
    assert rec.attributes("a") == {"title": "Fettuccine", "price": 2}


def test_a_changed_title_is_embedded_with_the_old_description(fitted_with_text):
    rec = fitted_with_text.copy()
    rec.add_items(
        {
            "a": {"title": "Mug", "description": "Holds tea"},
            "b": {"title": "Cup", "description": "Holds tea"},
        }
    )
    rec.update_items({"b": {"title": "Mug"}})
    found = rec.refit().similar("a", 1)
    assert found.items == ["b"] and found.similarity[0] > 0.5


def test_a_restart_needs_no_sentence_model(fitted_with_text, tmp_path, without_the_model):
    fitted_with_text.save(tmp_path / "model")
    with in_process(tmp_path / "model", tmp_path / "store") as client:
        added = [{"item": item, "attributes": cells} for item, cells in NEW.items()]
        post(client, "items", ADMIN, items=[*added, {"item": "blank"}])
        before = post(client, "similar", item="a", k=3)
    without_the_model()
    with in_process(tmp_path / "model", tmp_path / "store") as client:
        assert post(client, "similar", item="a", k=3) == before and items(before)[0].startswith(
            "P00"
        )


def test_a_folder_serves_too_and_another_model_is_refused(
    fitted_with_text, sentence_model, tmp_path
):
    folder = shutil.copytree(
        Path(try_to_load_from_cache(sentence_model, "tokenizer.json")).parent, tmp_path / "own"
    )
    rec = fitted_with_text.copy()
    rec.text = str(folder)
    rec.add_items(NEW)
    text.sentence_model(rec.text).attribute = f"{text.EMBEDDING}other"
    before = checksum(rec)
    with pytest.raises(palate.InputError, match="not the model that embedded"):
        rec.add_items({"c": {"title": "Penne"}})
    assert checksum(rec) == before


def test_a_sentence_model_needs_weights_and_text(tmp_path, world):
    with pytest.raises(palate.InputError, match="ONNX weights"):
        palate.Recommender(text=tmp_path).fit(world.log)
    with pytest.raises(palate.InputError, match="a title or a description"):
        palate.Recommender(text=tmp_path).fit(world.log, items={"item": [1], "price": [2]})


@pytest.mark.parametrize("objective", ["like", "rating"])
def test_a_vector_is_used_whole(objective, rng):
    """Genre lies in six directions, behind eighty that vary more."""
    world = palate.synthetic.world(users=600, items=660)
    genres = np.arange(660) % 6
    vectors = np.hstack([rng.normal(size=(660, 80)), np.eye(6)[genres]])
    log = world.log[world.log.items < 600]
    rec = palate.Recommender(objective).fit(
        log, items={"item": range(600), "vector": vectors[:600]}
    )
    rec.add_items(range(600, 660), {"vector": vectors[600:]})
    for item in range(0, 120, 6):
        rec.observe("fan", item, 5)
        rec.observe("fan", item + 1 + item // 6 % 5, 1)
    best = rec.recommend("fan", 10, candidates=range(600, 660), policy="greedy")
    assert np.count_nonzero(genres[best.items] == 0) >= 5
