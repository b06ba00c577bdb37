"""Events by name: our own, and those of Google Analytics 4, Segment, Shopify and Amazon Personalize."""

from collections.abc import Container

STRENGTHS = {"impression": 0.0, "view": 1.0, "click": 1.0, "cart": 2.0, "purchase": 4.0}
IGNORED = ("removal", "refund")
# Events with a meaning and no strength. A log's refund turns its purchase into the last.
DISLIKE, RATING, UNRELATED, REFUNDED = "dislike", "rating", "unrelated", "refunded purchase"

# Other spellings of one event: a strength given to any of them is given to all.
_SPELLINGS = {
    "impression": "shown show display exposure viewitemlist productlistviewed",
    "view": "viewed views pageview productview viewitem detail pv productviewed",
    "click": "clicked clicks selectitem productclicked",
    "cart": "addtocart addedtocart addcart basket addtobasket productadded productaddedtocart",
    "purchase": "purchased purchases buy bought order transaction ordercompleted checkoutcompleted",
    "removal": "removefromcart productremoved productremovedfromcart",
    "refund": "refunded orderrefunded",
}
# Events that count as another, unless they are given a strength of their own.
_KIN = {
    "impression": "viewpromotion promotionviewed productlistfiltered collectionviewed "
    "viewsearchresults searchsubmitted productssearched skip skipped pass neutral",
    "view": "pageviewed screenview videostart videoprogress",
    "click": "selectpromotion promotionclicked selectcontent",
    "cart": "carts addtowishlist productaddedtowishlist wishlistproductaddedtocart wishlist fav favorite "
    "favourite bookmark save share productshared cartshared viewcart cartviewed checkout "
    "begincheckout startcheckout checkoutstarted checkoutstepviewed checkoutstepcompleted "
    "addpaymentinfo paymentinfoentered paymentinfosubmitted addshippinginfo generatelead "
    "checkoutaddressinfosubmitted checkoutcontactinfosubmitted checkoutshippinginfosubmitted",
    "purchase": "orders inapppurchase orderplaced watch watched play played listen read download "
    "filedownload videocomplete like liked love thumbsup upvote",
    "removal": "productremovedfromwishlist removefromwishlist",
    "refund": "ordercancelled ordercanceled cancel cancelled canceled cancellation return returned",
    DISLIKE: "dislike disliked hate thumbsdown downvote notinterested",
    RATING: "rating rate rated review productreviewed",
    UNRELATED: "sessionstart firstvisit firstopen userengagement scroll search login signup "
    "formstart formsubmit joingroup earnvirtualcurrency spendvirtualcurrency tutorialbegin "
    "tutorialcomplete levelstart levelend levelup postscore unlockachievement qualifylead "
    "disqualifylead workinglead closeconvertlead closeunconvertlead adimpression orderupdated "
    "couponentered couponapplied coupondenied couponremoved alertdisplayed uiextensionerrored",
}
_SPELLED = {word: name for name, words in _SPELLINGS.items() for word in (name, *words.split())}
_AKIN = {word: name for name, words in _KIN.items() for word in words.split()}


def _squeezed(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def spelled(text: str) -> str:
    """The name under which an event's own strength is kept."""
    return _SPELLED.get(_squeezed(text), text.strip().lower())


def event_name(text: str, *own: Container[str]) -> str:
    """The event that a name counts as, given those that have a strength or are ignored."""
    name = spelled(text)
    return name if any(name in names for names in own) else _AKIN.get(_squeezed(text), name)


def is_event(text: str) -> bool:
    return _squeezed(text) in _SPELLED or _squeezed(text) in _AKIN


def is_surely_event(text: str) -> bool:
    return (
        _SPELLED.get(_squeezed(text), "impression") != "impression" or event_name(text) == DISLIKE
    )
