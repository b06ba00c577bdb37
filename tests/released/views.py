"""What a model or a service says through its documented calls, as JSON values."""

import json

ADMIN = {"authorization": "Bearer admin"}
CONTEXTS = {
    "vector": [[1.5, 1.0], [-1.5, 1.0]],
    "dict": [{"x": 1.5, "device": "a"}, {"x": -1.5, "device": "b"}],
}


def plain(value):
    return json.loads(json.dumps(value, default=str))


def of_recommender(rec):
    guesses = {user: rec.predict(user, rec.items) for user in ("ana", "5", "stranger")}
    model = rec.model.name.replace("hybrid", "likes")  # the default's name in 0.1.0
    facts = {
        "settings": [rec.objective, model, rec.repeats, rec.version],
        "items": [[item, rec.title(item), rec.attributes(item)] for item in rec.items],
        "new_items": list(rec.new_items.items()),
        "names": rec.names("visitor"),
        "histories": {
            user: [[a.item, a.value, a.kind, a.time] for a in rec.history(user)]
            for user in (*range(60), "ana", "visitor", "gone")
        },
    }
    numbers = [[guess.mean.tolist(), guess.std.tolist()] for guess in guesses.values()]
    return plain({"facts": facts, "numbers": numbers})


def of_bandit(bandit, form):
    facts = {"arms": bandit.arms, "waiting": bandit.waiting, "lapsed": bandit.lapsed}
    numbers = [list(bandit.predict(context).values()) for context in CONTEXTS[form]]
    return plain({"form": form, "facts": facts, "numbers": numbers})


def of_service(client):
    status = client.get("/v1/status").json()
    if status["kind"] == "bandit":
        return {name: status[name] for name in ("arms", "waiting", "lapsed")}

    def offered(**more):
        asked = {"user": "stranger", "k": 100, "preview": True, **more}
        slate = client.post("/v1/recommend", json=asked).json()["items"]
        return sorted([str(entry["item"]), entry.get("title", "")] for entry in slate)

    def answers(user):
        found = client.get(f"/v1/users/{user}").json()
        return [[[a["item"], a["value"]] for a in found["feedback"]], found["missed"]]

    users = ("before", "after", "before-visitor", "after-visitor", "erased", "7", "8")
    return {
        "version": status["version"],
        "offered": offered(),
        "dear": offered(where={"price": {"min": 99}}),
        "users": {user: answers(user) for user in users},
    }
