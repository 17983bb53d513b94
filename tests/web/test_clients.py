"""Other people's clients at their defaults, each through a call, its result and the answer."""

import json
import socket

import anyio
import pydantic
import pytest

from unmask.tools.calls import written

pytestmark = pytest.mark.slow  # importing them takes long
QUESTION, ANSWER = "Is it cold in Oslo?", "Yes, it is."


class Place(pydantic.BaseModel):
    """A city, and how sure the answer is."""

    city: str
    certainty: float = pydantic.Field(ge=0, le=1)
    districts: list[str] | None = None


OSLO = Place(city="Oslo", certainty=0.5, districts=["Frogner"])


def weather(city: str) -> str:
    """The weather in a city."""
    return f"-3 in {city}"


def with_a_call(prompt):
    return ANSWER if "-3 in Oslo" in prompt else written("weather", {"city": "Oslo"})


@pytest.fixture(autouse=True)
def _pointed_at_the_puppet(puppet, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", puppet.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LOGFIRE_SEND_TO_LOGFIRE"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    look_up, others = socket.getaddrinfo, []

    def loopback_only(host, *more, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise OSError("a test may reach only its own server")
        return look_up(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert not others


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("more", [{}, {"use_responses_api": True}], ids=["chat", "responses"])
def test_langchain_binds_tools(puppet, more, stream):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    def ask(messages):
        if not stream:
            return model.invoke(messages)
        first, *rest = model.stream(messages)
        return sum(rest, first)

    puppet.say, function = with_a_call, tool(weather)
    model = ChatOpenAI(model="any", **more).bind_tools([function])
    asked = ask(QUESTION)
    assert ask([QUESTION, asked, *map(function.invoke, asked.tool_calls)]).text == ANSWER


@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_langchain_gets_structured_output(puppet, method):
    from langchain_openai import ChatOpenAI

    value = OSLO.model_dump()
    puppet.say = lambda prompt: (
        written("Place", value) if "<tools>" in prompt else json.dumps(value)
    )
    assert (
        ChatOpenAI(model="any").with_structured_output(Place, method=method).invoke(QUESTION)
        == OSLO
    )


def test_instructor_gets_an_object_and_sends_back_what_its_own_check_refused(puppet):
    import instructor
    import openai

    class Capital(Place):
        @pydantic.field_validator("city")
        @classmethod
        def _is_a_capital(cls, city):
            assert city == "Oslo", "name a capital"
            return city

    def say(prompt):
        city = "Oslo" if "name a capital" in prompt else "Bergen"
        return written("Capital", OSLO.model_dump() | {"city": city})

    puppet.say = say
    found = instructor.from_openai(openai.OpenAI()).chat.completions.create(
        model="any", response_model=Capital, messages=[{"role": "user", "content": QUESTION}]
    )
    assert found.model_dump() == OSLO.model_dump()
    assert "Bergen" in puppet.prompt


@pytest.mark.parametrize("model", ["openai:any", "openai-chat:any"])
def test_pydantic_ai_runs_a_tool_and_gets_text_or_an_object(puppet, model):
    from pydantic_ai import Agent

    puppet.say = with_a_call
    agent = Agent(model, tools=[weather])
    assert agent.run_sync(QUESTION).output == ANSWER

    async def read(context, events):  # with a handler, the agent asks for a stream
        async for _ in events:
            pass

    assert agent.run_sync(QUESTION, event_stream_handler=read).output == ANSWER

    final = written("final_result", OSLO.model_dump())
    puppet.say = lambda prompt: final if "-3 in Oslo" in prompt else with_a_call(prompt)
    assert Agent(model, tools=[weather], output_type=Place).run_sync(QUESTION).output == OSLO


def test_the_agents_sdk_runs_a_tool_and_gets_text_or_an_object(puppet):
    from agents import Agent, Runner, function_tool

    async def streamed(agent):
        run = Runner.run_streamed(agent, QUESTION)
        async for _ in run.stream_events():
            pass
        return run.final_output

    async def both():
        agent = Agent(name="a", tools=[function_tool(weather)])
        puppet.say = with_a_call
        assert (await Runner.run(agent, QUESTION)).final_output == await streamed(agent) == ANSWER
        puppet.say = lambda prompt: (
            json.dumps(OSLO.model_dump()) if "-3 in Oslo" in prompt else with_a_call(prompt)
        )
        assert await streamed(agent.clone(output_type=Place)) == OSLO

    anyio.run(both)
